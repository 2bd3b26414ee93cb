"""Views as feature vectors, prepared as HAMT's extractor prepares them; and from skyboxes to a file of those."""

import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gela_agent.encoders.loading import pretrained, pretrained_network
from gela_core import InputError
from gela_core.cache import digest
from gela_core.files import replacing, save_array
from gela_core.identity.digests import file_digest
from gela_core.reading import read_json
from gela_envs.indoor.data.feature_files import NO_WORD_VECTORS, write_features
from gela_envs.indoor.data.skybox import Panorama, read_skybox, render_views
from gela_envs.indoor.data.views import VIEWS
from gela_envs.language.hub import model_digest, model_file

_CROP_SHARE = 0.9  # of a view's height
_RENDERERS = 4  # threads, which keep a GPU fed
_RENDER_DEADLINE_S = 600


class _Preparation(msgspec.Struct):
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]
    size: int | dict[str, int] = 224
    crop_size: int | dict[str, int] | None = None

    @property
    def pixels(self) -> int:
        size = self.crop_size or self.size
        return size if isinstance(size, int) else min(size.values())


class ImageEncoder:
    """Encodes views, as what a classifier's last layer reads, or as any other model's pooled output."""

    def __init__(self, model: str, logits: bool, device: torch.device) -> None:
        self._preparation = read_json(model_file(model, "preprocessor_config.json"), _Preparation, "an image model's")
        config = pretrained("AutoConfig", model)
        self._classifies = any(name.endswith("ForImageClassification") for name in config.architectures or ())
        kind = "AutoModelForImageClassification" if self._classifies else "AutoModel"
        loaded = pretrained_network(kind, model, unused=["text_model"])
        self._model = getattr(loaded, "vision_model", loaded).to(device).float().eval()  # the first is CLIP's
        if self._classifies and not hasattr(self._model, "classifier"):
            raise InputError(f"{model} has no single `classifier` layer to read features from. Choose another model.")
        self._device, self.classes = device, config.num_labels if self._classifies and logits else 0

    def prepare(self, views: np.ndarray) -> np.ndarray:
        """Returns RGB views, shrunk with anti-aliasing and cropped to their middles."""
        size, (height, width) = self._preparation.pixels, views.shape[1:3]
        rows = int(size / _CROP_SHARE)
        columns = rows * width // height
        shrunk = np.array([Image.fromarray(view).resize((columns, rows), Image.Resampling.BICUBIC) for view in views])
        top, left = round((rows - size) / 2), round((columns - size) / 2)
        return shrunk[:, top : top + size, left : left + size]

    @torch.inference_mode()
    def encode(self, prepared: np.ndarray) -> np.ndarray:
        """Returns (views, features + classes)."""
        mean, deviation = torch.tensor([self._preparation.image_mean, self._preparation.image_std], device=self._device)
        pixels = ((torch.as_tensor(prepared, device=self._device) / 255 - mean) / deviation).permute(0, 3, 1, 2)
        if not self._classifies:
            return self._model(pixel_values=pixels).pooler_output.flatten(1).cpu().numpy()
        read: list[Tensor] = []

        def keep(_: Any, inputs: tuple[Tensor, ...]) -> None:
            read.append(inputs[0].flatten(1))

        with self._model.classifier.register_forward_pre_hook(keep):
            logits = self._model(pixel_values=pixels).logits
        return torch.cat([read[0], logits[:, : self.classes]], dim=1).cpu().numpy()


class Extraction:
    """Makes a feature file, and survives being stopped. Each finished viewpoint waits in a folder beside `out`."""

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
            batches = np.split(views, range(batch_size, len(views), batch_size))
            encoded = np.concatenate([self._encoder.encode(batch) for batch in batches])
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
