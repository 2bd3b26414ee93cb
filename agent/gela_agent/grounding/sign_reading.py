"""How a drone reads signs: it finds each in its instruction, and so knows where the things that its words name are.

A name is matched by its tokens, so one that training never met works as well as any. A kind is also matched by learned
classes, since people say "church" for "place of worship".
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.devices import on_device
from gela_envs.aerial.world.signs import SIGN_KINDS, SIGN_NAMES, SIGN_PLACES, no_signs
from gela_envs.contracts.world import Arrays

_AHEAD_M = np.array([-50.0, -25, -12, -4, 4, 12, 25, 50])  # a place is shared between the two that it lies between
_WHERE = len(_AHEAD_M) + 3  # and then its side, how far aside it is, and that it is there
_KIND_ROWS, _KIND_CLASSES = 1021, 16  # token ids share the rows
_ROLES, _KEY = 3, 16
_REACH = 24  # words either way, within which a link knows how far it goes
_FIRST_LINKS = ((0.0, 1.0), (5.0, 2.0), (12.0, 3.0))  # how many words on each role's links lead at first, give or take
_NAME_BIAS, _KIND_BIAS = 2.0, -4.0  # at first a word's own tokens count, and the classes of kinds hardly do
_GAIN = 8.0  # the two tables and the cue's sparse input are scaled up, or they would learn far slower than the layers
_WORD_PARTS = [1, _KIND_CLASSES, 2 * _WHERE, _ROLES * _KEY, _ROLES * _KEY]  # the widths of what is made of each word


class SeenSigns(NamedTuple):
    """The signs of some states."""

    named: np.ndarray  # (states, words, _WHERE): where the sign is that has each word
    kinds: np.ndarray  # (states, signs, tokens)
    wheres: np.ndarray  # (states, signs, _WHERE)

    @classmethod
    def of(cls, observation: Arrays, instructions: Sequence[np.ndarray], per_episode: np.ndarray) -> "SeenSigns":
        """Each instruction has `per_episode` states in turn. An observation with no signs counts as seeing none."""
        seen = observation if SIGN_NAMES in observation else no_signs(per_episode.sum())
        names, kinds = seen[SIGN_NAMES], seen[SIGN_KINDS]
        wheres = _wheres(seen[SIGN_PLACES], kinds[..., 0] != 0)
        named = np.zeros((len(names), max(map(len, instructions)), _WHERE), np.float32)
        for ids, end, count in zip(instructions, per_episode.cumsum(), per_episode, strict=True):
            rows = slice(end - count, end)
            _match(ids.astype(np.int32), names[rows], kinds[rows], wheres[rows], named[rows])
        return cls(named, kinds, wheres)


class Found(NamedTuple):
    """Where the things are that an instruction names."""

    wheres: Tensor  # (episodes, steps, words, _WHERE)
    links: Tensor  # (episodes, roles, words, words): how much the second word's thing matters at the first
    hints: Tensor  # (episodes, steps, words, 2): for the pointer, to leave a word and to be on it


class SignReader(nn.Module):
    first_nearness: Tensor

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden)
        self.kind_classes = nn.Parameter(torch.randn(_KIND_ROWS, _KIND_CLASSES) / _GAIN)
        self.words = nn.Linear(hidden, sum(_WORD_PARTS))
        offsets = torch.arange(-_REACH, _REACH + 1)
        centres, spreads = torch.tensor(_FIRST_LINKS).T[..., None]
        self.register_buffer("first_nearness", 1 - (offsets - centres).abs() / spreads, persistent=False)
        self.nearness = nn.Parameter(torch.zeros_like(self.first_nearness))
        self.cue = nn.Linear(_ROLES * _WHERE, hidden)

    def forward(self, text: Tokens, signs: SeenSigns, steps: Packing) -> Found:
        words = text.packing.pad(self.words(self.norm(text.values[:, : self.norm.normalized_shape[0]])).float())
        is_name, is_kind, hinting, queries, keys = words.split(_WORD_PARTS, dim=2)
        episodes, length, _ = words.shape
        named = steps.pad(on_device(signs.named, words.device).flatten(1)).view(episodes, -1, length, _WHERE)
        by_kind = torch.einsum("elc,etcw->etlw", (is_kind + _KIND_BIAS).sigmoid(), self._by_class(signs, steps))
        wheres = named * (is_name + _NAME_BIAS).sigmoid()[:, None] + by_kind

        places = torch.arange(length, device=words.device)
        by_offset = self.first_nearness + _GAIN * self.nearness
        nearness = by_offset[:, (places - places[:, None]).clamp(-_REACH, _REACH) + _REACH]
        queries, keys = (each.unflatten(2, (_ROLES, _KEY)).transpose(1, 2) for each in (queries, keys))
        links = (queries @ keys.mT / math.sqrt(_KEY) + nearness).sigmoid() * text.packing.present[:, None, None]
        own_hints = torch.einsum("etlw,elhw->ehtl", wheres, hinting.unflatten(2, (2, _WHERE)))
        hints = own_hints @ links[:, :1].mT
        return Found(wheres, links, hints.permute(0, 2, 3, 1))

    def around(self, found: Found, belief: Tensor, steps: Packing) -> Tensor:
        """Returns (states, hidden): where the things are that matter at the words that the pointer is on."""
        weights = steps.pad(belief)[:, None] @ found.links
        return self.cue(_GAIN * steps.unpad((weights.transpose(1, 2) @ found.wheres).flatten(2)))

    def _by_class(self, signs: SeenSigns, steps: Packing) -> Tensor:
        """Returns (episodes, steps, classes, _WHERE): where the signs of each class of kinds are."""
        device = self.kind_classes.device
        kinds, which = np.unique(signs.kinds.reshape(-1, signs.kinds.shape[2]).view("V16"), return_inverse=True)
        tokens = on_device(kinds.view(np.int32).reshape(len(kinds), -1).astype(np.int64), device)
        of_tokens = _GAIN * self.kind_classes[tokens % _KIND_ROWS] * (tokens != 0)[..., None]
        classes = of_tokens.sum(dim=1).softmax(dim=1)
        of_signs = classes.index_select(0, on_device(which.ravel(), device)).view(*signs.kinds.shape[:2], -1)
        by_class = of_signs.mT @ on_device(signs.wheres, device)
        return steps.pad(by_class.flatten(1)).unflatten(2, (_KIND_CLASSES, _WHERE))


@njit(cache=True, nogil=True)
def _wheres(places: np.ndarray, present: np.ndarray) -> np.ndarray:
    wheres = np.zeros((*present.shape, _WHERE), np.float32)
    for state, sign in np.argwhere(present):
        bearing_rad, distance_m = places[state, sign]
        ahead_m, right_m = distance_m * math.cos(bearing_rad), distance_m * math.sin(bearing_rad)
        after = min(max(np.searchsorted(_AHEAD_M, ahead_m), 1), len(_AHEAD_M) - 1)
        share = (ahead_m - _AHEAD_M[after - 1]) / (_AHEAD_M[after] - _AHEAD_M[after - 1])
        where = wheres[state, sign]
        where[after - 1], where[after] = 1 - share, share
        where[-3], where[-2], where[-1] = 0.5 * math.tanh(right_m / 5), abs(right_m) / 50, 0.3
    return wheres


@njit(cache=True, nogil=True)
def _match(ids: np.ndarray, names: np.ndarray, kinds: np.ndarray, wheres: np.ndarray, named: np.ndarray) -> None:
    """Gives each word the place of the sign that it fits best, shared among the words of one name."""
    for state in range(len(names)):
        fits = np.zeros(len(ids), np.float32)
        for sign in range(names.shape[1]):
            _fit(ids, names[state, sign], wheres[state, sign], fits, named[state])
            _fit(ids, kinds[state, sign], wheres[state, sign], fits, named[state])


@njit(cache=True, inline="always")
def _fit(ids: np.ndarray, tokens: np.ndarray, where: np.ndarray, fits: np.ndarray, named: np.ndarray) -> None:
    """A run of words fits a sign by the share of the sign's tokens that it has."""
    length = np.count_nonzero(tokens)
    for start in range(length):
        for first in range(len(ids)):
            run = 0
            while start + run < length and first + run < len(ids) and ids[first + run] == tokens[start + run]:
                run += 1
            for word in range(first, first + run):
                if run / length > fits[word]:
                    fits[word] = run / length
                    named[word] = where * (math.sqrt(run / length) / run)
