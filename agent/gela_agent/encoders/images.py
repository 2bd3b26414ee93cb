"""Views as feature vectors, prepared as HAMT's extractor prepares them."""

from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gela_agent.encoders.loading import pretrained, pretrained_network
from gela_core import InputError
from gela_core.reading import read_json
from gela_envs.language.hub import model_file

_CROP_SHARE = 0.9  # of a view's height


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
        """RGB views, shrunk with anti-aliasing and cropped to their middles."""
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
