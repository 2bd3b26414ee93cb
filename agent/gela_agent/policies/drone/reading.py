"""`leg_by_leg`, which takes sentence n for leg n. Released checkpoints have it; `looking.py` has what replaces it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.tokens import Tokens, spans
from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import CELLS, Eyes

_LOOK_SCALE = 10.0  # Adam moves a weight by about the learning rate a step, which alone would be too slow here


class Reading(NamedTuple):
    text: Tokens  # for each run of states on one leg: the clause numbered like that leg, and the next
    runs: np.ndarray  # how many states each run has
    first_words: np.ndarray  # the row of the whole text at which each run's begins
    cue: Tensor  # (states, hidden) where in the frame the leg's clause matches
    not_ahead: Tensor  # (states,) −log of the match's share that lies straight ahead, above the horizon


class LegReader(nn.Module):
    def __init__(self, hidden: int, vocabulary_size: int, eyes: Eyes) -> None:
        super().__init__()
        self.roles = nn.Parameter(torch.randn(2, hidden))  # this leg's clause, and the next
        self.looks = nn.Parameter(torch.zeros(vocabulary_size, sum(eyes.widths)))  # what each word says to look for
        self.places = nn.Parameter(0.5 * torch.randn(CELLS, hidden))
        self._grid = eyes.grid

    def forward(
        self, text: Tokens, words: np.ndarray, patches: Tensor, legs: np.ndarray, per_episode: np.ndarray
    ) -> Reading:
        """`words` is (2, tokens): ids and clause numbers. `patches` is (states, 16, width), and `legs` (states,)."""

        def tensor(array: np.ndarray) -> Tensor:
            return on_device(array, patches.device)

        runs, (begin, middle, end) = _windows(words[1], text.packing.lengths, legs, per_episode)
        rows, own = spans(begin, end - begin), middle - begin
        window = Tokens.gather(text.values, rows, end - begin)
        marked = self.marked(window.values, tensor(rows >= middle.repeat(end - begin)).long())
        looks = functional.embedding_bag(
            tensor(words[0, spans(begin, own)]), self.looks, tensor(own.cumsum() - own), mode="sum"
        )
        looks = looks.index_select(0, tensor(np.arange(len(runs)).repeat(runs)))
        return Reading(window.holding(marked), runs, begin, *self.match(patches, looks))

    def marked(self, words: Tensor, roles: Tensor) -> Tensor:
        return words + functional.embedding(roles, self.roles).repeat(1, words.shape[1] // self.roles.shape[1])

    def match(self, patches: Tensor, looks: Tensor) -> tuple[Tensor, Tensor]:
        """The `cue`, and `not_ahead`."""
        matches = (_LOOK_SCALE * torch.einsum("spf,sf->sp", patches, looks)).log_softmax(dim=1)
        height, width = self._grid
        ahead = matches.view(-1, height, width)[:, : height // 2, width // 2 - 1 : width // 2 + 1]
        return CELLS**0.5 * matches.exp() @ self.places, -ahead.logsumexp(dim=(1, 2))


def _windows(
    clauses: np.ndarray, lengths: np.ndarray, legs: np.ndarray, per_episode: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's number of states; and (3, runs) the tokens where its clause begins, the next begins, and that ends."""
    counts = clauses[lengths.cumsum() - 1] + 1
    offsets = counts.cumsum() - counts  # with these, clause numbers run on through the batch
    last = (offsets + counts - 1).repeat(per_episode)
    current = np.minimum(legs + offsets.repeat(per_episode), last)
    firsts = np.flatnonzero(np.diff(current, prepend=-1))
    bounds = current[firsts], current[firsts] + 1, np.minimum(current + 1, last)[firsts] + 1
    return np.diff(firsts, append=len(legs)), np.searchsorted(clauses + offsets.repeat(lengths), bounds)
