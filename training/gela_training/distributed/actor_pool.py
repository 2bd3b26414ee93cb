"""The driver's side of collection on Ray. Actors return whole episodes, and share no disk with the learner."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np
import ray
import tenacity

from gela_agent import Policy
from gela_core import InputError, PolicyFault, SimulatorFault
from gela_envs import Agent, Trajectory
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import ServerLimits
from gela_training.data.collector import Job
from gela_training.distributed import local_ray
from gela_training.distributed.frame_servers import FrameServers
from gela_training.distributed.placement import ActorPlace, divide_by_count, divide_by_length, place_actors
from gela_training.distributed.workers import CollectorActor, Served, ServerActor, Weights

_CHUNK_EPISODES = 60  # enough to hide the cost of a call, and little to lose with an actor
_SIMULATED_CHUNK_EPISODES = 8  # a real frame and its encoding can take a large part of a second
_CHUNK_BYTES = 50e6  # two from each actor must fit Ray's object store
_CHUNK_DEADLINE_S = 2 * 3600  # an actor's first chunk may include converting a large feature file
_SERVER_DEADLINE_S = 3600
_TRIES = 8  # a lost node can cost several, until Ray too knows that it is gone
_EXPLAINED = (InputError, SimulatorFault, PolicyFault, FloatingPointError, ChildProcessError, ModuleNotFoundError)
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Chunk:
    """Some whole episodes from fixed seeds, so that running them again after a crash gives the same."""

    actor_number: int
    job: Job
    job_number: int  # of the whole job, by which an actor tells that the agent is new
    agent_reference: list[Any]
    streams: bool = False  # each episode comes as it ends, and not all in one list
    tries: int = 0
    actor: Any = None  # the one that it was last sent to
    result: Any = None


class ActorPool:
    def __init__(self, envs: int, agents: int, renders: bool, served: bool, frames: FrameServers | None) -> None:
        self._agents = agents
        self._frames = frames
        self._needs_gpus = renders or frames is not None
        self._places = place_actors(ray.nodes(), envs, self._needs_gpus)
        self._actors = [self._start_actor(place) for place in self._places]
        self._server = HostedServer(envs * agents) if served else None
        self._job_numbers = count()
        self._warmed_up: set[type] = set()  # the kinds of agent that have run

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
        waiting = (replace(chunk, streams=True) for chunk in self._chunks(job, agent))
        in_flight = [self._send(chunk) for chunk in islice(waiting, self._chunks_at_once(job, agent))]
        yielded: set[str] = set()  # a chunk that is sent again repeats them
        while in_flight:
            chunk = self._first_ready(in_flight)
            with self._resending_on_failure(chunk):
                trajectory = self._next_of(chunk)
                if trajectory is None:
                    in_flight.remove(chunk)
                    in_flight += [self._send(later) for later in islice(waiting, 1)]
                elif trajectory.episode_id not in yielded:
                    yielded.add(trajectory.episode_id)
                    yield trajectory

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        if self._server:
            self._server.close()
        if self._frames:
            self._frames.close()

    def _chunks(self, job: Job, agent: Agent | None) -> Iterator[_Chunk]:
        job_number = next(self._job_numbers)
        agent_reference = [ray.put(self._sendable(agent, job))]
        if type(agent) not in self._warmed_up and not job.world.external_simulator:
            # One actor fills each node's disk caches first; otherwise they would all compile the same code at once.
            sample = replace(job, routes=job.routes[:1])
            firsts = [number for number, place in enumerate(self._places) if place.rank == 0]
            for chunk in [self._send(_Chunk(number, sample, job_number, agent_reference)) for number in firsts]:
                self._receive(chunk)
            self._warmed_up.add(type(agent))
        chunk_episodes = _SIMULATED_CHUNK_EPISODES if job.world.external_simulator else _CHUNK_EPISODES
        chunk_episodes = min(chunk_episodes, int(_CHUNK_BYTES / max(job.episode_bytes, 1)))
        chunk_routes = max(chunk_episodes * len(job.routes) // len(job.episodes), self._agents)
        if job.scenes_and_steps and job.routes:
            divided = divide_by_length(job, len(self._actors), chunk_routes - chunk_routes % self._agents)
        else:
            divided = divide_by_count(job, len(self._actors), chunk_routes)
        for actor_number, routes in divided:
            yield _Chunk(actor_number, replace(job, routes=routes, scenes_and_steps={}), job_number, agent_reference)

    def _chunks_at_once(self, job: Job, agent: Agent | None) -> int:
        """Returns two for each actor, so that none idles. But those that only compute lose a tenth by sharing cores."""
        actors = len(self._actors)
        cores = int(ray.cluster_resources().get("CPU", actors))
        they_wait = job.world.external_simulator or self._server or self._frames or isinstance(agent, PolicyClient)
        return 2 * actors if they_wait or cores >= actors else cores + 1

    def _sendable(self, agent: Agent | None, job: Job) -> Weights | Served | Agent | None:
        if isinstance(agent, PolicyClient):
            return Served(agent.address, agent.keys)
        if not isinstance(agent, Policy):
            return agent
        return self._server.offer(agent, job) if self._server else Weights.of(agent)

    def _start_actor(self, place: ActorPlace) -> Any:
        encode = self._frames.at(place) if self._frames else None
        # The user chose what a driver sees. Ray narrows a learner to its own GPUs, which need not hold the scenes too.
        in_driver = ray.get_runtime_context().worker.mode != ray.WORKER_MODE
        return local_ray.start_actor(CollectorActor, place.node_id, self._agents, place, encode, same_gpus=in_driver)

    def _send(self, chunk: _Chunk) -> _Chunk:
        chunk.actor = self._actors[chunk.actor_number]
        chunk.tries += 1
        method = chunk.actor.stream if chunk.streams else chunk.actor.collect
        chunk.result = method.remote(chunk.job, chunk.job_number, chunk.agent_reference)
        return chunk

    def _receive(self, chunk: _Chunk) -> Iterator[Trajectory]:
        while True:
            with self._resending_on_failure(chunk):
                return (Trajectory.from_bytes(each.data) for each in self._wait(chunk))

    @contextmanager
    def _resending_on_failure(self, chunk: _Chunk) -> Iterator[None]:
        """Sends the chunk again if the block finds that its actor or the policy server has failed."""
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
            if chunk.actor is self._actors[chunk.actor_number]:
                self._replace_actor(chunk.actor_number)
        if chunk.tries == _TRIES:
            raise ChildProcessError(f"The same episodes failed {_TRIES} times. Check the memory. Last time: {fault}")
        self._send(chunk)

    def _first_ready(self, chunks: list[_Chunk]) -> _Chunk:
        """Returns one that has a result. If none does in time it is the oldest, which `_next_of` finds to hang."""
        ready = ray.wait([each.result for each in chunks], timeout=_CHUNK_DEADLINE_S)[0]
        return next(each for each in chunks if not ready or each.result is ready[0])

    def _next_of(self, chunk: _Chunk) -> Trajectory | None:
        """Returns a chunk's next episode, or None at the end of its stream."""
        if not ray.wait([chunk.result], timeout=1)[0]:
            raise ray.exceptions.GetTimeoutError(f"No episode ended in {_CHUNK_DEADLINE_S} s.")
        episode: Any = next(chunk.result, None)
        return None if episode is None else Trajectory.from_bytes(ray.get(episode, timeout=_CHUNK_DEADLINE_S))

    def _wait(self, chunk: _Chunk) -> list[np.ndarray]:
        """Returns a chunk's episodes. A dead policy server is replaced meanwhile, before its clients time out."""
        deadline = time.monotonic() + _CHUNK_DEADLINE_S
        while self._server and time.monotonic() < deadline and not ray.wait([chunk.result], timeout=1)[0]:
            self._server.revive()
        return ray.get(chunk.result, timeout=max(deadline - time.monotonic(), 0))

    def _replace_actor(self, number: int) -> None:
        _log.warning("Actor %d is lost. Another takes over its episodes.", number)
        ray.kill(self._actors[number])
        self._places[number] = place_actors(ray.nodes(), len(self._actors), self._needs_gpus)[number]
        self._actors[number] = self._start_actor(self._places[number])


class HostedServer:
    """A policy server beside the learner, for its actors. Weights reach it through Ray, never through its socket.

    It listens on its node's address, which in a private Ray is loopback, with keys that are never stored.
    """

    def __init__(self, agents: int) -> None:
        self._address = f"tcp://{ray.util.get_node_ip_address()}:0"
        self._server_keys, self._client_keys = Keys.pair()
        self._limits = ServerLimits(episodes=ServerLimits().episodes + 4 * agents)  # a dead actor's stay a while
        self._actor = self._start()
        self._offered: tuple[Any, ...] = ()

    def offer(self, policy: Policy, job: Job) -> Served:
        version = job.behaviour.weights_version
        self._offered = (Weights.of(policy), job.world, version, str(policy.device), policy.precision)
        self._serve(has_offer=False)
        return Served(self._address, self._client_keys)

    def revive(self) -> None:
        """If the server has died, starts another with the latest offer at the same address."""
        if self._offered:  # the teacher's episodes may come before any policy's
            self._serve(has_offer=True)

    def close(self) -> None:
        ray.kill(self._actor)

    def _serve(self, has_offer: bool) -> None:
        dead = tenacity.retry_if_exception_type((ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError))
        try:
            for attempt in tenacity.Retrying(retry=dead, stop=tenacity.stop_after_attempt(_TRIES), after=self._restart):
                call = self._actor.address.remote() if has_offer else self._actor.offer.remote(*self._offered)
                has_offer = False  # a new actor has none
                with attempt:
                    self._address = ray.get(call, timeout=_SERVER_DEADLINE_S)
        except tenacity.RetryError:
            raise ChildProcessError(f"The policy server died {_TRIES} times in a row. Check the memory.") from None

    def _restart(self, _: tenacity.RetryCallState) -> None:
        _log.warning("The policy server is lost. Starting another.")
        self.close()
        self._actor = self._start()

    def _start(self) -> Any:
        here = ray.get_runtime_context().get_node_id()
        return local_ray.start_actor(ServerActor, here, self._address, self._server_keys, self._limits)
