"""What a task must offer. The Gymnasium classes and the rollout loop are both written against this."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

STOP = 0  # the action that ends an episode, in every task

Arrays = dict[str, np.ndarray]  # named arrays with the same first axis


class Ending(IntEnum):
    """Why an episode ended. `OUT_OF_STEPS` is Gymnasium's "truncated"; any other ending "terminated"."""

    RUNNING = 0
    STOPPED = 1
    OUT_OF_STEPS = 2
    COLLIDED = 3
    FAULT = 4  # the simulator failed, and restarting it did not help


class World(Protocol):
    """One split of a task, with a fixed number of slots that each hold an agent on its own episode.

    `slots` is an int64 array of distinct slot numbers. Results have one row per slot, in that order,
    and are fresh arrays.
    """

    agents: int  # the number of slots
    labelled: bool  # without goals there is no teacher, reward or score
    observation_space: spaces.Dict  # one agent's; it always has "instruction" and "action_mask"
    action_space: spaces.Discrete
    faults: dict[int, str]  # for each slot whose episode a simulator has cut short, what went wrong

    @property
    def episode_ids(self) -> Sequence[str]: ...

    @property
    def episode_scenes(self) -> np.ndarray:
        """The name or number of each episode's scene."""

    def find(self, episode_id: str) -> int:
        """An episode's place in `episode_ids`."""

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        """Begin episodes. All chance within an episode comes from its uint64 seed."""

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Act, and return the rewards and each agent's `Ending`."""

    def observe(self, slots: np.ndarray) -> Arrays: ...

    def teach(self, slots: np.ndarray) -> np.ndarray:
        """The teacher's action from where each agent is now."""

    def describe(self, slots: np.ndarray) -> Arrays:
        """The task's own `info` entries."""

    def score(self, slots: np.ndarray) -> Arrays:
        """The metrics if each episode ended now."""

    def route(self, slot: int) -> list[Any]:
        """Where the agent has been, as the rows of the task's result file."""

    def picture(self, slot: int) -> np.ndarray:
        """The agent's situation in RGB, for people. It shows the reference path, so no policy may see it."""

    def close(self) -> None: ...
