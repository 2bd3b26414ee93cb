"""From a folder of skyboxes to a feature file, in a way that survives being stopped."""

import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from gela_agent.encoders.images import ImageEncoder
from gela_core.cache import digest
from gela_core.files import replacing, save_array
from gela_core.identity.digests import file_digest
from gela_envs.indoor.data.feature_files import NO_WORD_VECTORS, write_features
from gela_envs.indoor.data.skybox import Panorama, read_skybox, render_views
from gela_envs.indoor.data.views import VIEWS
from gela_envs.language.hub import model_digest, model_file

_RENDERERS = 4  # threads, which keep a GPU fed
_RENDER_DEADLINE_S = 600


class Extraction:
    """Makes a feature file. Each finished viewpoint waits in a folder beside `out`, until all are there."""

    def __init__(self, panoramas: list[Panorama], out: Path, model: str, logits: bool, device: torch.device) -> None:
        self._panoramas, self._out, self._parts = panoramas, out, out.with_name(f"{out.name}.parts")
        self._encoder = ImageEncoder(model, logits, device)
        self._made_by = model_digest(model), file_digest(model_file(model, "preprocessor_config.json")), logits
        self.remaining = [panorama for panorama in panoramas if not self._is_done(panorama)]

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
        write_features(self._out, whole, logit_columns=self._encoder.classes, word_vectors=NO_WORD_VECTORS)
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

    def _is_done(self, panorama: Panorama) -> bool:
        """Tells whether a panorama's features are made. Its skybox is read only if some part has been made of it."""
        return self._folder(panorama).exists() and self._part(panorama).exists()

    def _part(self, panorama: Panorama) -> Path:
        """Returns the file of a panorama's features, which is named after the model and the skybox that made it."""
        skybox = list(map(file_digest, panorama.files)), panorama.rotation.tolist()
        return self._folder(panorama) / f"{digest((self._made_by, skybox))}.npy"

    def _folder(self, panorama: Panorama) -> Path:
        return self._parts / panorama.scan / panorama.viewpoint.encode().hex()  # an id is not a file name
