"""Collection on Ray. Actors return whole episodes, and share no disk with the learner."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, pairwise, zip_longest
from typing import Any

import numpy as np
import safetensors.torch
import torch

from gela_agent import Policy
from gela_agent.checkpoint import Blueprint, copied_to_cpu
from gela_envs import Agent, Trajectory
from gela_envs.aerial.options import AerialOptions
from gela_envs.tasks import Options
from gela_sim_bridge import InputError, SimulatorFault
from gela_training import local_ray
from gela_training.collector import Collector, Collects, Job, runs_a_simulator

_CHUNK_EPISODES = 60  # enough to hide the cost of a call, and little to lose with an actor
_SIMULATED_CHUNK_EPISODES = 8  # a real frame and its encoding can take a large part of a second
_CHUNK_BYTES = 50e6  # two from each actor must fit Ray's object store
_CHUNK_DEADLINE_S = 2 * 3600  # an actor's first chunk may include converting a large feature file
_RESTARTS = 3


def require_collectable(envs: int, agents: int | None, options: Options) -> None:
    if envs < 0 or (agents is not None and agents < 1):
        raise InputError(f"envs must be at least 0 and agents at least 1, not {envs} and {agents}.")
    if envs > 1 and isinstance(options, AerialOptions) and options.simulator.startswith("airsim://"):
        raise InputError(f"{envs} environments would move the same vehicles in {options.simulator}. Use --envs 0.")


@contextmanager
def collectors(envs: int, agents: int | None, options: Options) -> Iterator[Collects]:
    """`envs` Ray actors with `agents` agents each, or with no envs, a collector in this process."""
    require_collectable(envs, agents, options)
    if envs == 0:
        with closing(Collector(agents)) as collector:
            yield collector
    else:
        with local_ray.connected(), closing(_Pool(envs, agents or 2)) as pool:
            yield pool


class _Actor:
    def __init__(self, agents: int, rank: int) -> None:
        torch.set_num_threads(1)
        self._collector = Collector(agents, rank)
        self._job_number = -1
        self._agent: Agent | None = None

    def collect(self, job: Job, job_number: int, parcel: list[Any]) -> list[bytes]:
        """`parcel` holds a reference to the agent. In a list, Ray leaves it unfetched until it is new."""
        import ray

        if job_number != self._job_number:
            self._agent = self._unpack(ray.get(parcel[0], timeout=_CHUNK_DEADLINE_S))
            self._job_number = job_number
        return [trajectory.to_bytes() for trajectory in self._collector.collect(job, self._agent)]

    def _unpack(self, sent: tuple[Blueprint, bytes] | Agent | None) -> Agent | None:
        if not isinstance(sent, tuple):
            return sent
        blueprint, weights = sent
        reusable = isinstance(self._agent, Policy) and Blueprint.of(self._agent) == blueprint
        policy = self._agent if reusable and isinstance(self._agent, Policy) else blueprint.build()
        policy.load_state_dict(safetensors.torch.load(weights))
        return policy


class _Pool:
    def __init__(self, envs: int, agents: int) -> None:
        import ray

        # Ray's CPUs only gate scheduling: eight actors that each asked for one would never start on two cores.
        # A chunk is whole episodes from fixed seeds, so running it again after a crash is safe.
        actor: Any = ray.remote(_Actor).options(
            num_cpus=0, scheduling_strategy="SPREAD", max_restarts=_RESTARTS, max_task_retries=_RESTARTS
        )
        self._actors = [actor.remote(agents, rank) for rank in range(envs)]
        self._agents, self._job_numbers = agents, count()
        self._rehearsed: set[type] = set()

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        import ray

        sent: object = agent
        if isinstance(agent, Policy):
            sent = Blueprint.of(agent), safetensors.torch.save(copied_to_cpu(agent.state_dict()))
        parcel, job_number = [ray.put(sent)], next(self._job_numbers)
        if type(agent) not in self._rehearsed and not runs_a_simulator(job.world):
            # One actor fills numba's disk cache first; otherwise they would all compile the same code at once.
            _receive(self._actors[0].collect.remote(replace(job, routes=job.routes[:1]), job_number, parcel))
            self._rehearsed.add(type(agent))
        per_chunk = _SIMULATED_CHUNK_EPISODES if runs_a_simulator(job.world) else _CHUNK_EPISODES
        per_chunk = min(per_chunk, int(_CHUNK_BYTES / max(job.episode_bytes, 1)))
        size = max(per_chunk * len(job.routes) // len(job.episodes), self._agents)  # in routes
        # Each actor takes one stretch of the job, and so few scenes.
        bounds = np.linspace(0, len(job.routes), len(self._actors) + 1).round().astype(int).tolist()
        chunks = (
            [job.routes[first : min(first + size, end)] for first in range(begin, end, size)]
            for begin, end in pairwise(bounds)
        )
        in_flight: deque[Any] = deque()
        for turn in zip_longest(*chunks):
            for actor, routes in zip(self._actors, turn, strict=True):
                if routes:
                    in_flight.append(actor.collect.remote(replace(job, routes=routes), job_number, parcel))
                if len(in_flight) == 2 * len(self._actors):
                    yield from _receive(in_flight.popleft())
        for reference in in_flight:
            yield from _receive(reference)

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)


def _receive(reference: Any) -> Iterator[Trajectory]:
    import ray

    try:
        return map(Trajectory.from_bytes, ray.get(reference, timeout=_CHUNK_DEADLINE_S))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | SimulatorFault | FloatingPointError):
            raise error.cause from None
        raise
