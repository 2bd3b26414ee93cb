"""A few steps on a still picture, so that nothing is loaded or compiled while the drone is in the air."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gela_envs.aerial.actions import ACTIONS, FORWARD
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.rollout import Agent, Behaviour, rollout
from gela_envs.contracts.world import Arrays
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame

_STEPS = 2  # a policy's first step differs from its later ones


def rehearse(agent: Agent, options: AerialOptions, episode: int, frame: Frame) -> None:
    world = AerialWorld(replace(options, max_steps=_STEPS, collisions=False), simulator=_StillPicture(frame))
    list(rollout(world, _GoingOn(agent), [episode], Behaviour(greedy=True, keep_observations=False)))


class _StillPicture(EmbeddedCities):
    """Shows one frame at every pose."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        return self._frame


class _GoingOn:
    """Lets an agent think, and flies forward whatever it chose."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self.reads_text = agent, getattr(agent, "reads_text", False)

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        _, memories = self._agent.act(observation, memories)
        return np.eye(ACTIONS)[[FORWARD]], memories
