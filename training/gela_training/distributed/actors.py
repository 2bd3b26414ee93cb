"""Collection on Ray. Actors return whole episodes, and share no disk with the learner."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from gela_agent import Policy
from gela_agent.encoders.frame_encoder import has_resnets
from gela_core import InputError, PolicyFault, SimulatorFault
from gela_envs import Agent, Trajectory, WorldOptions
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.data.collector import Collector, Job, Streams
from gela_training.distributed import local_ray, shares
from gela_training.distributed.frame_servers import FrameServers
from gela_training.distributed.hosted_server import HostedServer
from gela_training.distributed.placement import Seat, seats
from gela_training.distributed.workers import CollectorActor, Served, Weights

_MOST_ACTORS, _MOST_AGENTS = 4096, 65536  # far beyond any use, so that a slip is refused before it fills the memory
_CHUNK_EPISODES = 60  # enough to hide the cost of a call, and little to lose with an actor
_SIMULATED_CHUNK_EPISODES = 8  # a real frame and its encoding can take a large part of a second
_CHUNK_BYTES = 50e6  # two from each actor must fit Ray's object store
_CHUNK_DEADLINE_S = 2 * 3600  # an actor's first chunk may include converting a large feature file
_CHUNK_TRIES = 8  # a lost node can cost several, until Ray too knows that it is gone
_EXPLAINED = (InputError, SimulatorFault, PolicyFault, FloatingPointError, ChildProcessError, ModuleNotFoundError)
_log = logging.getLogger(__name__)


def require_collectable(envs: int, agents: int | None, options: WorldOptions) -> None:
    if envs < 0 or (agents is not None and agents < 1):
        raise InputError(f"envs must be at least 0 and agents at least 1, not {envs} and {agents}.")
    if envs > _MOST_ACTORS or (agents or 0) > _MOST_AGENTS:
        raise InputError(
            f"envs may be at most {_MOST_ACTORS:,} and agents at most {_MOST_AGENTS:,}, not {envs} and {agents}."
        )
    options.require_copies(envs)


@contextmanager
def collectors(
    envs: int, agents: int | None, options: WorldOptions, parts: Sequence[str] = (), served: bool = False
) -> Iterator[Streams]:
    """`envs` Ray actors with `agents` agents each, or with no envs, a collector in this process.

    If `served`, the actors act through one policy server, and hold no weights. `parts` name what else of a user's they
    need, besides the task and its wrappers.
    """
    require_collectable(envs, agents, options)
    if envs == 0:
        with closing(Collector(agents)) as collector:
            yield collector
    else:
        frames = FrameServers(envs) if has_resnets(options) else None
        pool_settings = envs, agents or 2, options.external_simulator, served, frames
        unbound = (each.func if isinstance(each, partial) else each for each in options.wrappers)
        wrappers = (each if isinstance(each, str) else f"{each.__module__}:" for each in unbound)
        with local_ray.connected([options.task.name, *wrappers, *parts]), closing(ActorPool(*pool_settings)) as pool:
            yield pool


@dataclass(eq=False)
class _Chunk:
    """Some whole episodes from fixed seeds, so that running them again after a crash gives the same."""

    seat: int  # which of the pool's actors it is for
    arguments: tuple[Job, int, list[Any]]
    streams: bool = False  # each episode comes as it ends, and not all in one list
    tries: int = 0
    actor: Any = None  # the one that it was last sent to
    result: Any = None


class ActorPool:
    def __init__(self, envs: int, agents: int, renders: bool, served: bool, frames: FrameServers | None) -> None:
        self._envs, self._agents, self._renders, self._frames = envs, agents, renders, frames
        self._seats = self._plan()
        self._actors = [self._hire(seat) for seat in self._seats]
        self._server = HostedServer(envs * agents) if served else None
        self._job_numbers = count()
        self._rehearsed: set[type] = set()

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        in_flight: deque[_Chunk] = deque()
        at_once = self._chunks_at_once(job, agent)
        for chunk in self._chunks(job, agent):
            in_flight.append(self._send(chunk))
            if len(in_flight) == at_once:
                yield from self._receive(in_flight.popleft())
        while in_flight:
            yield from self._receive(in_flight.popleft())

    def as_they_end(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        waiting, seen = (replace(each, streams=True) for each in self._chunks(job, agent)), set[str]()
        in_flight = list(map(self._send, islice(waiting, self._chunks_at_once(job, agent))))
        while in_flight:
            chunk = self._first_with_news(in_flight)
            with self._mending(chunk):
                if (data := self._next_of(chunk)) is None:
                    in_flight.remove(chunk)
                    in_flight += map(self._send, islice(waiting, 1))
                elif (ended := Trajectory.from_bytes(data)).episode_id not in seen:  # as it is if a chunk is sent again
                    seen.add(ended.episode_id)
                    yield ended

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)
        if self._server:
            self._server.close()
        if self._frames:
            self._frames.close()

    def _chunks(self, job: Job, agent: Agent | None) -> Iterator[_Chunk]:
        import ray

        order = next(self._job_numbers), [ray.put(self._packed(agent, job))]
        if type(agent) not in self._rehearsed and not job.world.external_simulator:
            # One actor fills each node's disk caches first; otherwise they would all compile the same code at once.
            sample = replace(job, routes=job.routes[:1])
            firsts = [number for number, seat in enumerate(self._seats) if not seat.rank]
            for chunk in [self._send(_Chunk(number, (sample, *order))) for number in firsts]:
                self._receive(chunk)
            self._rehearsed.add(type(agent))
        per_chunk = _SIMULATED_CHUNK_EPISODES if job.world.external_simulator else _CHUNK_EPISODES
        per_chunk = min(per_chunk, int(_CHUNK_BYTES / max(job.episode_bytes, 1)))
        size = max(per_chunk * len(job.routes) // len(job.episodes), self._agents)  # in routes
        if job.scenes_and_steps and job.routes:
            divided = shares.by_length(job, self._envs, size - size % self._agents)
        else:
            divided = shares.by_count(job, self._envs, size)
        for seat, routes in divided:
            yield _Chunk(seat, (replace(job, routes=routes, scenes_and_steps={}), *order))

    def _chunks_at_once(self, job: Job, agent: Agent | None) -> int:
        """Two for each actor, so that none idles. But actors that only compute lose a tenth by sharing cores."""
        import ray

        cores = int(ray.cluster_resources().get("CPU", self._envs))
        they_wait = job.world.external_simulator or self._server or self._frames or isinstance(agent, PolicyClient)
        return 2 * self._envs if they_wait or cores >= self._envs else cores + 1

    def _packed(self, agent: Agent | None, job: Job) -> Weights | Served | Agent | None:
        if isinstance(agent, PolicyClient):
            return Served(agent.address, agent.keys)
        if not isinstance(agent, Policy):
            return agent
        return self._server.offer(agent, job) if self._server else Weights.of(agent)

    def _plan(self) -> list[Seat]:
        import ray

        return seats(ray.nodes(), self._envs, self._renders or self._frames is not None)

    def _hire(self, seat: Seat) -> Any:
        import ray

        encode = self._frames and self._frames.at(seat)
        # The user chose what a driver sees. Ray narrows a learner to its own GPUs, which need not hold the scenes too.
        in_driver = ray.get_runtime_context().worker.mode != ray.WORKER_MODE
        return local_ray.start_actor(CollectorActor, seat.node_id, self._agents, seat, encode, same_gpus=in_driver)

    def _send(self, chunk: _Chunk) -> _Chunk:
        chunk.actor, chunk.tries = self._actors[chunk.seat], chunk.tries + 1
        chunk.result = (chunk.actor.stream if chunk.streams else chunk.actor.collect).remote(*chunk.arguments)
        return chunk

    def _receive(self, chunk: _Chunk) -> Iterator[Trajectory]:
        while True:
            with self._mending(chunk):
                return (Trajectory.from_bytes(each.data) for each in self._wait(chunk))

    @contextmanager
    def _mending(self, chunk: _Chunk) -> Iterator[None]:
        """If the block finds that the chunk's actor or the policy server has failed, send the chunk again."""
        import ray

        try:
            yield
            return
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, PolicyFault) and self._server:
                self._server.revive()
            elif isinstance(error.cause, _EXPLAINED):
                raise error.cause from None
            else:
                raise
            fault = str(error.cause)
        except ray.exceptions.RuntimeEnvSetupError as error:
            raise InputError(f"Ray cannot prepare an actor. Mend the job's runtime_env. {error}") from None
        except ray.exceptions.RayError as error:  # the actor or its node died, or it hangs
            fault = str(error).partition("\n")[0]
            if chunk.actor is self._actors[chunk.seat]:
                _log.warning("Actor %d is lost. Another takes over its episodes.", chunk.seat)
                self._replace(chunk.seat)
        if chunk.tries == _CHUNK_TRIES:
            raise ChildProcessError(
                f"The same episodes failed {chunk.tries} times. Check the memory. Last time: {fault}"
            )
        self._send(chunk)

    @staticmethod
    def _first_with_news(chunks: list[_Chunk]) -> _Chunk:
        """If none has any in time, the oldest, which `_next_of` then finds to hang."""
        import ray

        ready = ray.wait([each.result for each in chunks], timeout=_CHUNK_DEADLINE_S)[0]
        return next(each for each in chunks if not ready or each.result is ready[0])

    @staticmethod
    def _next_of(chunk: _Chunk) -> bytes | None:
        """None at the end of its stream."""
        import ray

        if not ray.wait([chunk.result], timeout=1)[0]:
            raise ray.exceptions.GetTimeoutError(f"No episode ended in {_CHUNK_DEADLINE_S} s.")
        episode: Any = next(chunk.result, None)
        return episode and ray.get(episode, timeout=_CHUNK_DEADLINE_S)

    def _wait(self, chunk: _Chunk) -> list[np.ndarray]:
        """Meanwhile a dead policy server is replaced, so that its clients need not run out their deadline."""
        import ray

        deadline = time.monotonic() + _CHUNK_DEADLINE_S
        while self._server and time.monotonic() < deadline and not ray.wait([chunk.result], timeout=1)[0]:
            self._server.revive()
        return ray.get(chunk.result, timeout=max(deadline - time.monotonic(), 0))

    def _replace(self, number: int) -> None:
        import ray

        ray.kill(self._actors[number])
        self._seats[number] = self._plan()[number]
        self._actors[number] = self._hire(self._seats[number])
