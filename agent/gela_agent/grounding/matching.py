"""Matching words with views directly, where the features are in the space of the words' vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.tokens import Packing, Tokens

_SHARPNESS = 4.0  # a view's cosine with a word of its captions is about a quarter


class WordViewMatching(nn.Module):
    """Gives a view Σ fit · word, over the encoded words. So it knows which of them it shows, and what is said there."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden)
        self.words = nn.Linear(hidden, hidden)

    def forward(self, images: Tensor, owners: np.ndarray, vectors: Tokens, text: Tokens) -> Tensor:
        """`owners` is the text of each image, in rising order."""
        packing = Packing(np.bincount(owners, minlength=len(text.packing.lengths)), images.device)
        with torch.no_grad():
            cosines = packing.pad(functional.normalize(images)) @ vectors.padded().mT
        fits = (_SHARPNESS * cosines).clamp(min=0).square()
        return packing.unpad(fits @ text.packing.pad(self.words(self.norm(text.values))))
