"""Agents that have learnt nothing, and that suit any world."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gela_envs.contracts.world import STOP, Arrays


class Stop:
    """Stops at once."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        logits = np.full(observation["action_mask"].shape, -np.inf)
        logits[:, STOP] = 0
        return logits, memories


class UniformMoves:
    """Takes any action that is allowed, each as often."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        return np.where(observation["action_mask"] == 1, 0.0, -np.inf), memories
