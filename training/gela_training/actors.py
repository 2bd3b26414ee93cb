"""Collection on Ray. Actors return whole episodes, and share no disk with the learner."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import safetensors.torch
import torch

from gela_agent import Policy
from gela_agent.checkpoint import Blueprint, copied_to_cpu
from gela_envs import Agent, Trajectory
from gela_sim_bridge import InputError
from gela_training import local_ray
from gela_training.collector import Collector, Collects, Job

_CHUNK_EPISODES = 64  # enough to hide the cost of a call, and little to lose with an actor
_CHUNK_DEADLINE_S = 3600  # an actor's first chunk may include converting a large feature file
_RESTARTS = 3


@contextmanager
def collectors(envs: int, agents: int | None) -> Iterator[Collects]:
    """`envs` Ray actors with `agents` agents each, or with no envs, a collector in this process."""
    if envs < 0:
        raise InputError(f"envs must be at least 0, not {envs}.")
    if envs == 0:
        with closing(Collector(64 if agents is None else agents)) as collector:
            yield collector
    else:
        with local_ray.connected(), closing(_Pool(envs, 2 if agents is None else agents)) as pool:
            yield pool


class _Actor:
    def __init__(self, agents: int) -> None:
        torch.set_num_threads(1)
        self._collector = Collector(agents)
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
        self._actors = [actor.remote(agents) for _ in range(envs)]
        self._job_numbers = count()

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        import ray

        sent: object = agent
        if isinstance(agent, Policy):
            sent = Blueprint.of(agent), safetensors.torch.save(copied_to_cpu(agent.state_dict()))
        parcel, job_number = [ray.put(sent)], next(self._job_numbers)
        size = min(_CHUNK_EPISODES, max(-(-len(job.episodes) // len(self._actors)), 1))
        in_flight: deque[Any] = deque()
        for index, first in enumerate(range(0, len(job.episodes), size)):
            chunk = replace(job, episodes=job.episodes[first : first + size])
            in_flight.append(self._actors[index % len(self._actors)].collect.remote(chunk, job_number, parcel))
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
        if isinstance(error.cause, InputError | FloatingPointError):
            raise error.cause from None
        raise
