"""An open-vocabulary detector of the OWL family: where in a frame a phrase's thing is, and how surely."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from gela_agent.encoders.loading import pretrained, pretrained_network
from gela_core import InputError


class Detector:
    """Finds phrases in frames. Each frame and each phrase is encoded only once."""

    def __init__(self, model: str, device: torch.device, batch: int = 8) -> None:
        if (kind := pretrained("AutoConfig", model).model_type) not in ("owlvit", "owlv2"):
            raise InputError(f"{model} is a {kind} model. Give an OWL-ViT or OWLv2 detector.")
        self._model = pretrained_network("AutoModelForZeroShotObjectDetection", model).to(device).eval()
        self._tokenizer, self._device, self._batch = pretrained("AutoTokenizer", model), device, batch
        self._size = self._model.config.vision_config.image_size
        self._longest = self._model.config.text_config.max_position_embeddings

    @torch.inference_mode()
    def __call__(self, frames: np.ndarray, phrases: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns each phrase's best score in each RGB frame, and that box's x₁, y₁, x₂, y₂ in [0, 1]."""
        from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

        model, device, scores, boxes = self._model, self._device, [], []
        words = self._tokenizer(
            list(phrases), padding=True, truncation=True, max_length=self._longest, return_tensors="pt"
        )
        queries = getattr(model, model.config.model_type).get_text_features(**words.to(device)).pooler_output
        mean, deviation = torch.tensor([OPENAI_CLIP_MEAN, OPENAI_CLIP_STD], device=device)[..., None, None]
        for some in torch.as_tensor(frames, device=device).permute(0, 3, 1, 2).split(self._batch):
            pixels = functional.interpolate(some / 255, (self._size, self._size), mode="bicubic")
            grid = model.image_embedder((pixels - mean) / deviation)[0]
            patches = grid.flatten(1, 2)
            logits, best = model.class_predictor(patches, queries.expand(len(some), -1, -1))[0].max(dim=1)
            middles, sizes = model.box_predictor(patches, grid).take_along_dim(best[..., None], dim=1).chunk(2, dim=2)
            scores.append(logits.sigmoid())
            boxes.append(torch.cat([middles - sizes / 2, middles + sizes / 2], dim=2).clamp(0, 1))
        return torch.cat(scores).cpu().numpy(), torch.cat(boxes).cpu().numpy()
