"""What the map policy keeps of an episode between steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.grounding.pointer import PointerState


class Notes(NamedTuple):
    """What later states need to know of some states."""

    trail: np.ndarray
    move_tokens: Tensor  # (moves, hidden)
    scores: Tensor  # (moves,) the local branch's
    words_seen: Tensor  # (moves, text positions) the alignment's evidence, if there is one
    endings: Tensor  # (states, 1 + objects) the chance of stopping there, and the objects' logits

    def by_state(self, moves: np.ndarray) -> list["Notes"]:
        by_move = [rows.split(moves.tolist()) for rows in (self.move_tokens, self.scores, self.words_seen)]
        return [Notes(*parts) for parts in zip(self.trail[:, None], *by_move, self.endings.split(1), strict=True)]


class MapMemory(NamedTuple):
    text: tuple[Tensor, ...] = ()  # the rows of each part of a `Text`
    notes: tuple[Notes, ...] = ()  # one for each state so far
    pointer: PointerState = PointerState()
    panoramas: tuple[tuple[bytes, Tensor], ...] = ()  # the latest few, for episodes that come the same way after it


class EarlierNotes:
    """Puts each episode's earlier notes before those of its new states. If any has notes, each has one new state."""

    def __init__(self, before: Sequence[MapMemory], per_episode: np.ndarray, moves: np.ndarray) -> None:
        self._notes = [memory.notes for memory in before]
        self._moves = moves.tolist()
        self.states = per_episode + np.array([len(notes) for notes in self._notes])

    def trail(self, new: np.ndarray) -> np.ndarray:
        return np.concatenate(self._interleaved("trail", new[:, None])) if any(self._notes) else new

    def joined(self, field: str, new: Tensor) -> Tensor:
        """Returns that field of the `Notes` of all states, given that of the new ones."""
        if not any(self._notes):
            return new
        return torch.cat(self._interleaved(field, new.split(1 if field == "endings" else self._moves)))

    def _interleaved(self, field: str, new: Any) -> list[Any]:
        parts = []
        for notes, latest in zip(self._notes, new, strict=True):
            parts += [getattr(each, field) for each in notes]
            parts.append(latest)
        return parts
