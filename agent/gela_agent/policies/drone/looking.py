"""Looking for what the pointer's words name, which lets a small network learn long flights from few of them.

Only a step or two of each leg depend on its landmark's name, which is too rare a lesson for cross-attention on a CPU.
So the words are matched with the patches directly, and the drone guesses where its leg ends. Both can be taught at
every step, and the actions read both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.pointer import Pointer, PointerState
from gela_agent.backbone.recurrence import Recurrence
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.encoders.frame_encoder import CELLS, Eyes
from gela_envs.aerial.labels.targets import SIGHTS

_KEY = 32
_BEARINGS_RAD = np.radians(np.arange(-7, 8) * 7.5)  # the edges between classes
_DISTANCES_M = np.array([*np.arange(2.5, 40, 5), *range(45, 110, 10)])
_CLASSES = len(_BEARINGS_RAD) + 1


class Search(NamedTuple):
    """What a drone remembers of it."""

    place: PointerState = PointerState()
    recurrent: Tensor | None = None


class Looking(NamedTuple):
    cue: Tensor  # (states, hidden) the words that it is on, and what it has found
    belief: Tensor  # the pointer's
    columns: Tensor  # (states, SIGHTS, columns + 1) the chance that a thing named is in each, or out of sight
    corner: Tensor  # (states, 2, classes) the chances of the `corner_classes` of the leg's end
    searches: list[Search]


def corner_classes(corners: np.ndarray) -> np.ndarray:
    """(steps, 2) bearings and distances as (steps, 2, classes), one-hot."""
    classes = [
        np.digitize(column, edges) for column, edges in zip(corners.T, (_BEARINGS_RAD, _DISTANCES_M), strict=True)
    ]
    return np.eye(_CLASSES, dtype=np.float32)[np.stack(classes, axis=1)]


class Looker(nn.Module):
    def __init__(self, hidden: int, eyes: Eyes) -> None:
        super().__init__()
        self.keys = nn.Sequential(nn.Linear(sum(eyes.widths), 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, _KEY))
        self.scene, self.norm = nn.Linear(CELLS * _KEY, hidden), nn.LayerNorm(hidden)
        self.queries = nn.Linear(hidden, SIGHTS * _KEY)
        self.words, self.found = nn.Linear(2 * hidden, hidden), nn.Linear(SIGHTS * (CELLS + _KEY), hidden)
        self.mixed = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, hidden), nn.ReLU())
        self.memory = Recurrence(hidden, hidden)
        self.corner, self.guessed = nn.Linear(hidden, 2 * _CLASSES), nn.Linear(2 * _CLASSES, hidden)
        self._grid = eyes.grid

    def forward(
        self,
        pointer: Pointer,
        text: Tokens,
        patches: Tensor,
        reckoned: Tensor,
        per_episode: np.ndarray,
        before: Sequence[Search],
    ) -> Looking:
        """`patches` is (states, 16, width), and `reckoned` (states, hidden) what the drone knows of its own moves."""
        keys, steps = self.keys(patches), Packing(per_episode, patches.device)
        states = self.norm(reckoned + self.scene(keys.flatten(1)))
        pointing = pointer(text, states, per_episode, [each.place for each in before])
        scores = self.queries(pointing.here).view(len(keys), SIGHTS, _KEY) @ keys.mT
        matches, unseen = functional.pad(scores.float(), (0, 1)).softmax(dim=2).split(CELLS, dim=2)
        found = self.found(torch.cat([CELLS**0.5 * matches, matches @ keys], dim=2).flatten(1))
        cue = self.words(torch.cat([pointing.here, pointing.following], dim=1)) + found
        mixed = self.mixed(cue + states)
        remembered, recurrent = self.memory(mixed, steps, [each.recurrent for each in before])
        corner = self.corner(thought := mixed + 2 * remembered).view(-1, 2, _CLASSES).float().softmax(dim=2)
        return Looking(
            cue + thought + self.guessed(_CLASSES**0.5 * corner.flatten(1)),
            pointing.belief,
            torch.cat([matches.unflatten(2, self._grid).sum(dim=2), unseen], dim=2),
            corner,
            list(map(Search, pointing.places, recurrent)),
        )
