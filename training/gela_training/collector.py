"""Running episodes to order, in this process. A Ray actor wraps the same `Collector`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from gela_agent import Policy
from gela_envs import Agent, Behaviour, Trajectory, rollout
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld


@dataclass(frozen=True)
class Job:
    world: IndoorOptions
    episodes: Sequence[int]
    behaviour: Behaviour


class Collects(Protocol):
    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        """Every episode of the job once, in an order that timing does not change. With no agent, the teacher's."""


class Collector:
    """Opens each world when a job first needs it, and keeps it."""

    def __init__(self, agents: int) -> None:
        self._agents = agents
        self._worlds: dict[IndoorOptions, IndoorWorld] = {}

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        if job.world not in self._worlds:
            self._worlds[job.world] = IndoorWorld(job.world, self._agents)
        world = self._worlds[job.world]
        if not isinstance(agent, Policy):
            yield from rollout(world, agent, job.episodes, job.behaviour)
            return
        own_table = agent.features  # a learner's policy must get back the table that it trains on
        agent.attach(world)
        try:
            yield from rollout(world, agent, job.episodes, job.behaviour)
        finally:
            agent.features = own_table

    def close(self) -> None:
        for world in self._worlds.values():
            world.close()


def in_job_order(job: Job, world: IndoorWorld, trajectories: Iterator[Trajectory]) -> list[Trajectory]:
    by_id = {trajectory.episode_id: trajectory for trajectory in trajectories}
    return [by_id[world.episode_ids[episode]] for episode in job.episodes]
