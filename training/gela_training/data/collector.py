"""Running episodes to order, in this process. A Ray actor wraps the same `Collector`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Protocol

import msgspec
import numpy as np

from gela_agent import Policy
from gela_core import SimulatorFault
from gela_envs import Agent, Behaviour, Trajectory, World, WorldOptions, rollout

AGENTS_ALONE = 64  # with neither Ray nor a simulator


@dataclass(frozen=True)
class Job:
    """Some episodes of a world, and how to choose the actions in them."""

    world: WorldOptions
    routes: Sequence[list[int]]  # the episodes; those in one list differ only in their words
    behaviour: Behaviour
    episode_bytes: float = 0  # roughly, of a trajectory
    attempt: int = 0  # a higher number starts the simulators afresh, so that scenes which were given up are tried
    # Each episode's scene and the teacher's steps in it, roughly. It is empty unless the world's agents take turns.
    scenes_and_steps: Mapping[int, tuple[Any, int]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, world: World, episodes: Iterable[int], behaviour: Behaviour, options: WorldOptions | None = None
    ) -> "Job":
        """Returns a job that goes scene by scene, so that simulators seldom restart. `options` replace the world's."""
        numbers = np.sort(np.fromiter(episodes, np.int64))
        route_numbers = world.episode_routes
        if route_numbers is None:  # an episode's repeats go to one collector, which counts them
            routes = [list(repeats) for _, repeats in groupby(numbers.tolist())]
        else:
            order = np.lexsort((route_numbers[numbers], world.episode_scenes[numbers]))
            routes = [list(same) for _, same in groupby(numbers[order].tolist(), key=route_numbers.item)]
        job = cls(options or world.options, routes, behaviour)
        if behaviour.keep_observations:
            job = replace(job, episode_bytes=episode_bytes(world))
        if not world.observes_slowly:
            return job
        steps = world.teacher_steps.clip(1, getattr(job.world, "max_steps", None))
        known = {episode: (world.episode_scenes.item(episode), steps.item(episode)) for episode in numbers.tolist()}
        return replace(job, scenes_and_steps=known)

    @property
    def episodes(self) -> list[int]:
        return [episode for route in self.routes for episode in route]


def cut(items: Any, size: int) -> list[Any]:
    """Returns a sequence or an array in consecutive slices of that size. The last may be shorter."""
    return [items[first : first + size] for first in range(0, len(items), size)]


def episode_bytes(world: World) -> float:
    """Returns the rough size of one of the teacher's trajectories."""
    sizes = {name: np.asarray(box.sample()).nbytes for name, box in world.observation_space.items()}
    return sizes.pop("instruction") + world.typical_steps * (sum(sizes.values()) + 100)


class Collects(Protocol):
    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        """Yields each episode once, in an order that timing does not change. With no agent, the teacher acts."""


class Streams(Collects, Protocol):
    def as_they_end(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        """Yields each episode as soon as it ends. No episode may be in the job twice."""


class Collector:
    """Opens each world when a job first needs it, and keeps it. Only the latest keeps its simulators."""

    def __init__(self, agents: int | None, rank: int = 0) -> None:
        self._agents = agents
        self._rank = rank
        self._attempt = 0
        self._worlds: dict[WorldOptions, World] = {}

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        self.close(keeping=None if job.attempt > self._attempt else job.world)
        self._attempt = max(job.attempt, self._attempt)
        if job.world not in self._worlds:
            agents = self._agents or (2 if job.world.external_simulator else AGENTS_ALONE)
            self._worlds[job.world] = job.world.open(agents, self._rank)
        world = self._worlds[job.world]
        if agent is None and world.teacher_repeats:
            yield from _each_route_once(world, job)
        else:
            with agent.attached(world) if isinstance(agent, Policy) else nullcontext():
                yield from rollout(world, agent, job.episodes, job.behaviour)

    as_they_end = collect

    def close(self, keeping: WorldOptions | None = None) -> None:
        for options, world in self._worlds.items():
            if options != keeping:
                world.close()


def _each_route_once(world: World, job: Job) -> Iterator[Trajectory]:
    """The teacher reads no words, so one episode serves all the instructions that were written for its route."""
    routes = {world.episode_ids[route[0]]: route for route in job.routes}
    for trajectory in rollout(world, None, [route[0] for route in job.routes], job.behaviour):
        for episode in routes[trajectory.episode_id]:
            yield in_words_of(world, episode, trajectory)


def in_words_of(world: World, episode: int, same_route: Trajectory) -> Trajectory:
    """Returns the teacher's trajectory of an episode, made from that of one with the same route."""
    text = world.episode_texts[episode] if same_route.text and world.episode_texts else ""
    targets = same_route.targets
    if targets and hasattr(world, "targets_for"):
        targets = world.targets_for(episode, same_route)
    episode_id = world.episode_ids[episode]
    tokens = world.instruction(episode)
    return msgspec.structs.replace(same_route, episode_id=episode_id, instruction=tokens, text=text, targets=targets)


def in_order(episodes: Iterable[int], world: World, trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    """Returns them in the order of `episodes`. Repeats may end in any order, so they are sorted by what was done."""
    by_id = defaultdict[str, list[Trajectory]](list)
    for trajectory in sorted(trajectories, key=lambda each: (each.rewards.tobytes(), each.actions.tobytes())):
        by_id[trajectory.episode_id].append(trajectory)
    return [by_id[world.episode_ids[episode]].pop() for episode in episodes]


def reporting_faults(trajectories: Iterable[Trajectory], some_needed: bool = False) -> Iterator[Trajectory]:
    """Passes trajectories on, saying once why any were lost."""
    faults: Counter[str] = Counter()
    any_flown = False
    for trajectory in trajectories:
        if trajectory.fault:
            faults[trajectory.fault] += 1
        else:
            any_flown = True
        yield trajectory
    for fault, episodes in faults.items():
        if some_needed and not any_flown:
            raise SimulatorFault(f"No episode could be flown. {fault}")
        logging.getLogger(__name__).warning("Gave up %d episode(s). %s", episodes, fault)


def require_some_flown(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """Passes trajectories on, and raises if all of them were lost, since the simulator then needs mending."""
    return reporting_faults(trajectories, some_needed=True)


def completed(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """Leaves out what a failed simulator cut short."""
    return (trajectory for trajectory in require_some_flown(trajectories) if not trajectory.fault)
