"""Short phrases as vectors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from gela_agent.encoders.loading import pretrained, pretrained_network

_BATCH = 256


class PhraseEncoder:
    """The mean of a sentence encoder's outputs, at unit length."""

    def __init__(self, model: str) -> None:
        self._tokenizer = pretrained("AutoTokenizer", model)
        self._model = pretrained_network("AutoModel", model, unused=["pooler"]).eval()

    @torch.inference_mode()
    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        sums = []
        for first in range(0, len(phrases), _BATCH):
            batch = self._tokenizer(
                list(phrases[first : first + _BATCH]), padding=True, truncation=True, return_tensors="pt"
            )
            sums.append((self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1))
        return functional.normalize(torch.cat(sums), dim=1).numpy()
