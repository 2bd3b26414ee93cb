"""Agents that have learnt nothing, to compare with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gela_envs import Agent
from gela_envs.indoor.views import COLUMNS, VIEW_HEADINGS, wrap
from gela_envs.world import STOP, Arrays


class Stop:
    """Stops at once."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        logits = np.full(observation["action_mask"].shape, -np.inf)
        logits[:, STOP] = 0
        return logits, memories


class RandomWalk:
    """R2R's random agent: it turns to a random heading, and makes five moves as straight on as it can."""

    MOVES = 5

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        moves = [memory or 0 for memory in memories]
        counts = np.zeros(observation["action_mask"].shape)
        for row, made in enumerate(moves):
            candidates = np.flatnonzero(observation["action_mask"][row])[1:]
            if made == self.MOVES or not len(candidates):
                counts[row, STOP] = 1
                continue
            facings = VIEW_HEADINGS[: COLUMNS if made == 0 else 1, None]
            straightest = np.abs(wrap(observation["candidate_heading"][row, candidates] - facings)).argmin(axis=1)
            np.add.at(counts[row], candidates[straightest], 1)
        return np.log(counts, out=np.full_like(counts, -np.inf), where=counts > 0), [made + 1 for made in moves]


# With no agent, the rollout loop follows the teacher.
BASELINES: dict[str, Agent | None] = {"random": RandomWalk(), "stop": Stop(), "teacher": None}
