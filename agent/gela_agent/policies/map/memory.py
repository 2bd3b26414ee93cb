"""What the map policy keeps of an episode between steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.pointer import PointerState


class Notes(NamedTuple):
    """Of some states."""

    trail: np.ndarray
    sights: Tensor  # (sights, hidden)
    scores: Tensor  # (sights,) the local branch's
    endings: Tensor  # (states, 1 + objects) the chance of stopping there, and the objects' logits
    passed: Tensor  # (sights, text positions) the grounding's, if there is any

    def by_state(self, moves: np.ndarray) -> list["Notes"]:
        counts = moves.tolist()
        sights, scores, passed = (rows.split(counts) for rows in (self.sights, self.scores, self.passed))
        return list(map(Notes, self.trail[:, None], sights, scores, self.endings.split(1), passed))


class MapMemory(NamedTuple):
    text: tuple[Tensor, ...] = ()  # the rows of each part of a `Text`
    notes: tuple[Notes, ...] = ()  # one for each state so far
    place: PointerState = PointerState()
    panoramas: tuple[tuple[bytes, Tensor], ...] = ()  # the latest few, for episodes that come the same way after it


class EarlierNotes:
    """Puts each episode's earlier notes before those of its new states. If any has notes, each has one new state."""

    def __init__(self, before: Sequence[MapMemory], per_episode: np.ndarray, moves: np.ndarray) -> None:
        self._notes, self._moves = [memory.notes for memory in before], moves.tolist()
        self.states = per_episode + np.array(list(map(len, self._notes)))

    def trail(self, new: np.ndarray) -> np.ndarray:
        return np.concatenate(self._woven("trail", new[:, None])) if any(self._notes) else new

    def sights(self, new: Tensor) -> Tensor:
        return self._joined("sights", new, self._moves)

    def scores(self, new: Tensor) -> Tensor:
        return self._joined("scores", new, self._moves)

    def passed(self, new: Tensor) -> Tensor:
        return self._joined("passed", new, self._moves)

    def endings(self, new: Tensor) -> Tensor:
        return self._joined("endings", new, 1)

    def _joined(self, name: str, new: Tensor, rows: int | list[int]) -> Tensor:
        return torch.cat(self._woven(name, new.split(rows))) if any(self._notes) else new

    def _woven(self, name: str, new: Any) -> list[Any]:
        column = Notes._fields.index(name)
        episodes = zip(self._notes, new, strict=True)
        return [part for notes, last in episodes for part in (*(each[column] for each in notes), last)]
