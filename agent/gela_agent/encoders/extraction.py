"""From a folder of skyboxes to a feature file, in a way that survives being stopped."""

import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from gela_agent.encoders.images import ImageEncoder
from gela_core import InputError
from gela_core.files import replacing, save_array, write_json
from gela_core.reading import read_json
from gela_envs.indoor.feature_files import write_features
from gela_envs.indoor.skybox import Panorama, read_skybox, render_views
from gela_envs.indoor.views import VIEWS

_RENDERERS = 4  # threads, which keep a GPU fed
_RENDER_DEADLINE_S = 600


class Extraction:
    """Each finished viewpoint waits in a folder beside `out`, until all are there."""

    def __init__(self, panoramas: list[Panorama], out: Path, model: str, logits: bool, device: torch.device) -> None:
        self._panoramas, self._out, self._parts = panoramas, out, out.with_name(f"{out.name}.parts")
        record, settings = self._parts / "settings.json", {"model": model, "logits": str(logits)}
        if record.exists() and (begun := read_json(record, dict[str, str], "an extraction's settings")) != settings:
            raise InputError(f"{self._parts} was begun with {begun}. Give the same, or delete that folder.")
        self._encoder = ImageEncoder(model, logits, device)
        write_json(record, settings)
        self.remaining = [panorama for panorama in panoramas if not self._part(panorama).exists()]

    def run(self, batch_size: int) -> Iterator[Panorama]:
        """Yield each remaining viewpoint once it is safe, then write the file. `batch_size` is in views."""
        group = max(batch_size // VIEWS, 1)
        prepared = self._prepared(ahead=max(group, _RENDERERS))
        for first in range(0, len(self.remaining), group):
            panoramas = self.remaining[first : first + group]
            views = np.concatenate([next(prepared) for _ in panoramas])
            encoded = np.concatenate(
                [self._encoder.encode(views[at : at + batch_size]) for at in range(0, len(views), batch_size)]
            )
            for panorama, values in zip(panoramas, np.split(encoded, len(panoramas)), strict=True):
                with replacing(self._part(panorama)) as scratch:
                    save_array(scratch, values)
                yield panorama
        whole = ((each.scan, each.viewpoint, np.load(self._part(each))) for each in self._panoramas)
        write_features(self._out, whole, logit_columns=self._encoder.classes)
        shutil.rmtree(self._parts)

    def _prepared(self, ahead: int) -> Iterator[np.ndarray]:
        def prepare(panorama: Panorama) -> np.ndarray:
            return self._encoder.prepare(render_views(read_skybox(panorama.files), panorama.rotation))

        under_way: deque[Future[np.ndarray]] = deque()
        with ThreadPoolExecutor(_RENDERERS) as threads:
            for panorama in self.remaining:
                under_way.append(threads.submit(prepare, panorama))
                if len(under_way) > ahead:
                    yield under_way.popleft().result(_RENDER_DEADLINE_S)
            yield from (future.result(_RENDER_DEADLINE_S) for future in under_way)

    def _part(self, panorama: Panorama) -> Path:
        return self._parts / panorama.scan / f"{panorama.viewpoint.encode().hex()}.npy"  # an id is not a file name
