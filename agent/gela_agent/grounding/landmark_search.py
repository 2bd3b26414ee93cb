"""A drone's search for what its pointer's words name, which lets a small network learn long flights from few of them.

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

from gela_agent.backbone.layers import Recurrence
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.encoders.frame_encoder import CELLS, Eyes
from gela_agent.grounding.pointer import Pointer, PointerState
from gela_agent.grounding.sign_reading import SeenSigns, SignReader
from gela_envs.aerial.labels.targets import LANDMARKS_PER_LEG

_KEY = 32
_BEARINGS_RAD = np.radians(np.arange(-7, 8) * 7.5)  # the edges between classes
_DISTANCES_M = np.array([*np.arange(2.5, 40, 5), *range(45, 110, 10)])
_CLASSES = len(_BEARINGS_RAD) + 1


class SearchState(NamedTuple):
    """What a drone remembers of its search."""

    pointer: PointerState = PointerState()
    recurrent: Tensor | None = None


class SearchOutputs(NamedTuple):
    cue: Tensor  # (states, hidden) the words that it is on, and what it has found
    belief: Tensor  # (states, words) the pointer's
    keys: Tensor  # (states, patches, _KEY)
    matches: Tensor  # (states, landmarks, patches) the chance that a landmark of the leg is in each patch
    columns: Tensor  # (states, landmarks, columns + 1) the same for each column of patches, and for "out of sight"
    corner: Tensor  # (states, 2, classes) the chances of the `corner_classes` of the leg's end
    after: list[SearchState]


def corner_classes(corners: np.ndarray) -> np.ndarray:
    """Returns (steps, 2) bearings and distances as (steps, 2, classes), one-hot."""
    classes = np.stack([np.digitize(corners[:, 0], _BEARINGS_RAD), np.digitize(corners[:, 1], _DISTANCES_M)], axis=1)
    return np.eye(_CLASSES, dtype=np.float32)[classes]


class LandmarkSearch(nn.Module):
    def __init__(self, hidden: int, eyes: Eyes, reads_signs: bool) -> None:
        super().__init__()
        self.keys = nn.Sequential(nn.Linear(sum(eyes.widths), 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, _KEY))
        self.scene = nn.Linear(CELLS * _KEY, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.queries = nn.Linear(hidden, LANDMARKS_PER_LEG * _KEY)
        self.words = nn.Linear(2 * hidden, hidden)
        self.found = nn.Linear(LANDMARKS_PER_LEG * (CELLS + _KEY), hidden)
        self.mixed = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, hidden), nn.ReLU())
        self.memory = Recurrence(hidden, hidden)
        self.corner = nn.Linear(hidden, 2 * _CLASSES)
        self.guessed = nn.Linear(2 * _CLASSES, hidden)
        self.signs = SignReader(hidden) if reads_signs else None
        self._grid = eyes.grid

    def forward(
        self,
        pointer: Pointer,
        text: Tokens,
        patches: Tensor,
        motion: Tensor,
        per_episode: np.ndarray,
        before: Sequence[SearchState],
        signs: SeenSigns | None,
    ) -> SearchOutputs:
        """`patches` is (states, 16, width), and `motion` (states, hidden) what the drone knows of its own moves."""
        keys = self.keys(patches)
        states = self.norm(motion + self.scene(keys.flatten(1)))
        steps = Packing(per_episode, patches.device)
        named = self.signs(text, signs, steps) if self.signs else None
        pointing = pointer(text, states, per_episode, [each.pointer for each in before], named and named.hints)

        scores = self.queries(pointing.here).view(len(keys), LANDMARKS_PER_LEG, _KEY) @ keys.mT
        matches, unseen = functional.pad(scores.float(), (0, 1)).softmax(dim=2).split(CELLS, dim=2)
        found = self.found(torch.cat([CELLS**0.5 * matches, matches @ keys], dim=2).flatten(1))
        cue = self.words(torch.cat([pointing.here, pointing.following], dim=1)) + found
        if self.signs and named:
            cue = cue + self.signs.around(named, pointing.belief, steps)

        mixed = self.mixed(cue + states)
        remembered, recurrent = self.memory(mixed, steps, [each.recurrent for each in before])
        features = mixed + 2 * remembered
        corner = self.corner(features).view(-1, 2, _CLASSES).float().softmax(dim=2)
        cue = cue + features + self.guessed(_CLASSES**0.5 * corner.flatten(1))
        columns = torch.cat([matches.unflatten(2, self._grid).sum(dim=2), unseen], dim=2)
        after = [SearchState(*states) for states in zip(pointing.after, recurrent, strict=True)]
        return SearchOutputs(cue, pointing.belief, keys, matches, columns, corner, after)

    def patch_cues(self, keys: Tensor) -> Tensor:
        """Returns (states, patches, hidden): what each patch tells the actions if it alone matches the words."""
        matches = torch.eye(CELLS, device=keys.device).expand(len(keys), -1, -1)
        first_thing = torch.cat([CELLS**0.5 * matches, keys], dim=2)
        return self.found(functional.pad(first_thing, (0, self.found.in_features - first_thing.shape[2])))
