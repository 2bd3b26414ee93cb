"""Indoor agents that have learnt nothing, to compare with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import COLUMNS, HALF_SWEEP, VIEW_HEADINGS, wrap


class RandomWalk:
    """R2R's random agent. From a random heading it makes five moves ahead, turning right while nothing is ahead.

    The rollout loop does all the drawing, so this follows every first heading that fits the moves so far.
    Where there are objects to name, it ends by naming any one.
    """

    MOVES = 5

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        counts = np.zeros(observation["action_mask"].shape)
        remembered = []
        moves = observation["candidate_view"].shape[1]
        naming = slice(moves, moves + (observation["object_view"].shape[1] if "object_view" in observation else 0))
        for row, memory in enumerate(memories):
            made, columns, choices = memory or (0, np.arange(COLUMNS), None)
            if choices is not None:
                fitting = choices == observation["previous_action"][row]
                columns = columns[fitting] if fitting.any() else columns  # none fits if a teacher moved instead
            candidates = np.flatnonzero(observation["action_mask"][row, :moves])[1:]
            choices = np.full(len(columns), STOP)
            if made < self.MOVES and len(candidates):
                facing = VIEW_HEADINGS[observation["view_index"][row]]
                headings = facing + observation["candidate_heading"][row, candidates]
                columns, best = _look_right(columns, headings, observation["candidate_elevation"][row, candidates])
                choices = candidates[best]
            np.add.at(counts[row], choices, 1)
            if counts[row, STOP] and (objects := observation["action_mask"][row, naming]).any():
                counts[row, STOP], counts[row, naming] = 0, objects
            remembered.append((made + 1, columns, choices))
        return np.log(counts, out=np.full_like(counts, -np.inf), where=counts > 0), remembered


def _look_right(columns: np.ndarray, headings: np.ndarray, elevations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, from each column of views, the next to the right that shows a neighbour, and the most central one."""
    across = np.abs(wrap(headings - VIEW_HEADINGS[:COLUMNS, None]))
    off_centre = np.where(across <= HALF_SWEEP, np.hypot(across, elevations), np.inf)
    showing = np.flatnonzero(np.isfinite(off_centre).any(axis=1))
    turned = showing[np.searchsorted(showing, columns) % len(showing)]
    return turned, off_centre[turned].argmin(axis=1)
