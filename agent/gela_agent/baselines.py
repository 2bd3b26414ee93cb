"""Agents that have learnt nothing, to compare with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gela_core.errors import InputError, require_choice
from gela_envs import Agent
from gela_envs.aerial.actions import ACTIONS
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.indoor.views import COLUMNS, HALF_SWEEP, VIEW_HEADINGS, wrap
from gela_envs.world import STOP, Arrays


class Stop:
    """Stops at once."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        logits = np.full(observation["action_mask"].shape, -np.inf)
        logits[:, STOP] = 0
        return logits, memories


class RandomWalk:
    """R2R's random agent. From a random heading it makes five moves ahead, turning right while nothing is ahead.

    The rollout loop does all the drawing, so this follows every first heading that fits the moves so far.
    """

    MOVES = 5

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        counts, remembered = np.zeros(observation["action_mask"].shape), []
        for row, memory in enumerate(memories):
            made, columns, choices = memory or (0, np.arange(COLUMNS), None)
            if choices is not None:
                fitting = choices == observation["previous_action"][row]
                columns = columns[fitting] if fitting.any() else columns  # none fits if a teacher moved instead
            candidates = np.flatnonzero(observation["action_mask"][row])[1:]
            choices = np.full(len(columns), STOP)
            if made < self.MOVES and len(candidates):
                facing = VIEW_HEADINGS[observation["view_index"][row]]
                headings = facing + observation["candidate_heading"][row, candidates]
                columns, best = _look_right(columns, headings, observation["candidate_elevation"][row, candidates])
                choices = candidates[best]
            np.add.at(counts[row], choices, 1)
            remembered.append((made + 1, columns, choices))
        return np.log(counts, out=np.full_like(counts, -np.inf), where=counts > 0), remembered


def _look_right(columns: np.ndarray, headings: np.ndarray, elevations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each column of views, the first to its right that shows a neighbour, and its most central neighbour."""
    across = np.abs(wrap(headings - VIEW_HEADINGS[:COLUMNS, None]))
    off_centre = np.where(across <= HALF_SWEEP, np.hypot(across, elevations), np.inf)
    showing = np.flatnonzero(np.isfinite(off_centre).any(axis=1))
    turned = showing[np.searchsorted(showing, columns) % len(showing)]
    return turned, off_centre[turned].argmin(axis=1)


@dataclass(frozen=True)
class ActionSampling:
    """Draws every action with a fixed chance."""

    shares: tuple[float, ...]

    @classmethod
    def counted_in(cls, dataset: AerialDataset) -> "ActionSampling":
        if not len(dataset.actions.values):
            raise InputError(f"{dataset.path} has no `actions` to count. Use the published shares.")
        episodes = np.bincount(dataset.flights).repeat(np.diff(dataset.actions.starts))
        return cls(tuple(np.bincount(dataset.actions.values, episodes, ACTIONS).tolist()))

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        with np.errstate(divide="ignore"):
            return np.tile(np.log(self.shares), (len(memories), 1)), memories


# In percent, from AerialVLN's supplement: STOP, forward, left, right, up, down, and the two sidesteps.
_PUBLISHED_SHARES = {
    "action-sampling": (1, 50, 10, 10, 13, 12, 2, 2),
    "action-sampling-s": (1, 44, 15, 15, 11, 10, 2, 2),
}
BASELINES = ("random", "stop", "teacher", *_PUBLISHED_SHARES, "action-sampling-counted")


def baseline(name: str, task: str, data: str | Path | None = None) -> Agent | None:
    """The teacher is None: with no agent, the rollout loop follows it. Shares are counted in the split "train"."""
    require_choice("baseline", name, BASELINES)
    if name in ("stop", "teacher"):
        return Stop() if name == "stop" else None
    if name == "random":
        return ActionSampling((1,) * ACTIONS) if task == "aerial" else RandomWalk()
    if task != "aerial":
        raise InputError(f"The baseline {name} is for the aerial task. Indoors, use random, stop or teacher.")
    if name in _PUBLISHED_SHARES:
        return ActionSampling(_PUBLISHED_SHARES[name])
    return ActionSampling.counted_in(AerialDataset(data, "train"))
