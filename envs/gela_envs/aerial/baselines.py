"""Drones that have learnt nothing, to compare with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gela_core import InputError
from gela_envs.aerial.actions import ACTIONS
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.contracts.world import Arrays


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
PUBLISHED_SHARES = {
    "action-sampling": (1, 50, 10, 10, 13, 12, 2, 2),
    "action-sampling-s": (1, 44, 15, 15, 11, 10, 2, 2),
}
