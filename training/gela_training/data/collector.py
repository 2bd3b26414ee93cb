"""Running episodes to order, in this process. A Ray actor wraps the same `Collector`."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import msgspec
import numpy as np

from gela_agent import Policy
from gela_core import SimulatorFault
from gela_envs import Agent, Behaviour, Trajectory, rollout
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.world import AerialWorld
from gela_envs.tasks import Options, TaskWorld

AGENTS_ALONE = 64  # with neither Ray nor a simulator


@dataclass(frozen=True)
class Job:
    world: Options
    routes: Sequence[list[int]]  # the episodes; those in one list differ only in their words
    behaviour: Behaviour
    episode_bytes: float = 0  # roughly, of a trajectory

    @classmethod
    def of(
        cls, world: TaskWorld, episodes: Iterable[int], behaviour: Behaviour, options: Options | None = None
    ) -> "Job":
        """Flights are grouped by scene, so that simulators seldom restart. `options` stand in for the world's."""
        numbers = np.sort(np.fromiter(episodes, np.int64))
        if isinstance(world, AerialWorld):
            ordered = numbers[np.lexsort((world.dataset.flights[numbers], world.episode_scenes[numbers]))].tolist()
            routes = [list(twins) for _, twins in groupby(ordered, key=world.dataset.flights.item)]
        else:
            routes = numbers[:, None].tolist()
        return cls(options or world.options, routes, behaviour, episode_bytes(world) * behaviour.keep_observations)

    @property
    def episodes(self) -> list[int]:
        return [episode for route in self.routes for episode in route]


def episode_bytes(world: TaskWorld) -> float:
    """About how large one of the teacher's trajectories is."""
    sizes = {name: box.sample().nbytes for name, box in world.observation_space.items()}
    return sizes.pop("instruction") + world.typical_steps * (sum(sizes.values()) + 100)


def runs_a_simulator(options: Options) -> bool:
    return isinstance(options, AerialOptions) and "://" in options.simulator


class Collects(Protocol):
    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        """Every episode of the job once, in an order that timing does not change. With no agent, the teacher's."""


class Collector:
    """Opens each world when a job first needs it, and keeps it. Only the latest keeps its simulators."""

    def __init__(self, agents: int | None, rank: int = 0) -> None:
        self._agents, self._rank = agents, rank
        self._worlds: dict[Options, TaskWorld] = {}

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        self.close(keeping=job.world)
        if job.world not in self._worlds:
            agents = self._agents or (2 if runs_a_simulator(job.world) else AGENTS_ALONE)
            self._worlds[job.world] = job.world.open(agents, self._rank)
        world = self._worlds[job.world]
        if isinstance(agent, Policy):
            own_table = agent.features  # a learner's policy must get back the table that it trains on
            agent.attach(world)
            try:
                yield from rollout(world, agent, job.episodes, job.behaviour)
            finally:
                agent.features = own_table
        elif agent is None and isinstance(world, AerialWorld) and not world.options.start_push_m:
            yield from _each_flight_once(world, job)
        else:
            yield from rollout(world, agent, job.episodes, job.behaviour)

    def close(self, keeping: Options | None = None) -> None:
        for options, world in self._worlds.items():
            if options != keeping:
                world.close()


def _each_flight_once(world: AerialWorld, job: Job) -> Iterator[Trajectory]:
    """The teacher reads no words, so one flight serves all the instructions that were written for it."""
    twins = {world.episode_ids[route[0]]: route for route in job.routes}
    for flown in rollout(world, None, [route[0] for route in job.routes], job.behaviour):
        for twin in twins[flown.episode_id]:
            yield msgspec.structs.replace(
                flown, episode_id=world.episode_ids[twin], instruction=world.instruction(twin)
            )


def in_order(episodes: Iterable[int], world: TaskWorld, trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    by_id = {trajectory.episode_id: trajectory for trajectory in trajectories}
    return [by_id[world.episode_ids[episode]] for episode in episodes]


def require_some_flown(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """Pass trajectories on, saying once why any were lost. If all were, the simulator needs mending first."""
    faults: Counter[str] = Counter()
    flown = False
    for trajectory in trajectories:
        if trajectory.fault:
            faults[trajectory.fault] += 1
        flown |= not trajectory.fault
        yield trajectory
    for fault, episodes in faults.items():
        if not flown:
            raise SimulatorFault(f"No episode could be flown. {fault}")
        logging.getLogger(__name__).warning("Gave up %d episode(s). %s", episodes, fault)
