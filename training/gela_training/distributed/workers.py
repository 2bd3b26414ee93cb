"""What runs inside Ray's actors: a collector, and the policy server that collectors may act through."""

import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import ray
import safetensors.torch
import torch

from gela_agent import Policy
from gela_agent.checkpoint import Blueprint, copied_to_cpu
from gela_agent.devices import Precision
from gela_agent.encoders.frame_encoder import Encode, encoded_by
from gela_agent.serving.offer import Offer
from gela_agent.serving.server import PolicyServer
from gela_envs import Agent, WorldOptions
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import ServerLimits
from gela_sim_bridge.unreal.adapters import VISIBLE_GPUS
from gela_training.data.collector import Collector, Job
from gela_training.distributed.placement import ActorPlace

_FETCH_DEADLINE_S = 3600
_listing = cache(WorldOptions.listing)


class Weights(NamedTuple):
    blueprint: Blueprint
    data: bytes  # safetensors

    @classmethod
    def of(cls, policy: Policy) -> "Weights":
        return cls(Blueprint.of(policy), safetensors.torch.save(copied_to_cpu(policy.state_dict())))

    def loaded(self, policy: object) -> Policy:
        """Returns a policy with these weights: the one given if they fit it, since building one takes seconds."""
        if not (isinstance(policy, Policy) and Blueprint.of(policy) == self.blueprint):
            policy = self.blueprint.build()
        policy.load_state_dict(safetensors.torch.load(self.data))
        return policy


class Served(NamedTuple):
    address: str
    keys: Keys | None


class CollectorActor:
    def __init__(self, agents: int, place: ActorPlace, encode: Encode | None) -> None:
        """`encode` stands in for a frame encoder of its own."""
        torch.set_num_threads(1)
        self._encode = encode
        self._collector = Collector(agents, place.rank)
        # Where some GPUs may be hidden, the scenes find the others' numbers for themselves.
        self._gpus = () if VISIBLE_GPUS in os.environ else tuple(range(place.gpus))
        self._job_number = -1
        self._agent: Agent | None = None

    def collect(self, job: Job, job_number: int, agent_reference: list[Any]) -> list[np.ndarray]:
        """Returns each trajectory's bytes as an array. Ray would copy `bytes` twice more, while the simulator waits."""
        return [np.frombuffer(data, np.uint8) for data in self.stream(job, job_number, agent_reference)]

    def stream(self, job: Job, job_number: int, agent_reference: list[Any]) -> Iterator[bytes]:
        """Yields each trajectory's bytes. The agent's reference is in a list, so that Ray does not fetch it itself."""
        if job_number != self._job_number:
            self._agent = self._unpack(ray.get(agent_reference[0], timeout=_FETCH_DEADLINE_S))
            self._job_number = job_number
        if getattr(job.world, "gpus", None) == ():
            job = replace(job, world=job.world.changed(gpus=self._gpus))
        if self._encode:
            job = replace(job, world=encoded_by(job.world, self._encode))
        for trajectory in self._collector.collect(job, self._agent):
            yield trajectory.to_bytes()

    def _unpack(self, sent: Weights | Served | Agent | None) -> Agent | None:
        if isinstance(self._agent, PolicyClient):
            self._agent.close()
        if isinstance(sent, Weights):
            return sent.loaded(self._agent)
        return PolicyClient(*sent) if isinstance(sent, Served) else sent


class ServerActor:
    def __init__(self, address: str, keys: Keys, limits: ServerLimits) -> None:
        self._settings = address, keys, limits
        self._server: PolicyServer | None = None

    def offer(self, weights: Weights, options: WorldOptions, version: int, device: str, precision: Precision) -> str:
        """Serves these weights to the agents of that world, and returns the address. No job may be under way."""
        policy = weights.loaded(self._server.offer.policy if self._server else None).to(device)
        world = _listing(options)
        policy.attach(world)
        policy.precision = precision
        offer = Offer(policy, version, world.observation_space)
        if self._server is None:
            offer.warm_up()
            self._server = PolicyServer(offer, *self._settings)
            threading.Thread(target=self._server.serve, daemon=True).start()
        self._server.offer = offer
        return self.address()

    def address(self) -> str:
        assert self._server is not None
        return self._server.address
