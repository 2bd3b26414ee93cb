"""What several learners exchange. Each holds the whole policy and sees the whole batch, but replays only its share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import torch
from torch import Tensor, distributed

from gela_envs import Agent, Trajectory
from gela_training.data.collector import Collects, Job


@dataclass(frozen=True)
class LearnerGroup:
    """Learners that make the same calls in the same order. Only the leader validates, saves and stores."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def told(self, data: bytes = b"", speaker: int = 0) -> bytes:
        """Broadcasts the bytes of the member `speaker`. PyTorch's own collectives for objects would pickle."""
        if self.size == 1:
            return data
        size = torch.tensor(len(data))
        distributed.broadcast(size, speaker)
        content = bytearray(data) if self.rank == speaker else bytearray(int(size))
        if content:
            distributed.broadcast(torch.frombuffer(content, dtype=torch.uint8), speaker)
        return bytes(content)

    def pooled(self, trajectories: Iterable[Trajectory]) -> list[Trajectory]:
        """Returns every member's trajectories, in the order of their ranks."""
        if self.size == 1:
            return list(trajectories)
        own = msgspec.msgpack.encode([trajectory.to_bytes() for trajectory in trajectories])
        parts = (msgspec.msgpack.decode(self.told(own, rank), type=list[bytes]) for rank in range(self.size))
        return [Trajectory.from_bytes(data) for part in parts for data in part]

    def add_gradients(self, weights: Sequence[Tensor]) -> None:
        """Sums the members' gradients. A weight that no member used is left with none, as one learner would leave it.

        `DistributedDataParallel` does not see `autograd.grad`, and with `backward` in two threads it adds in no fixed
        order: 10 repeats of one update gave 10 different gradients, against 1 here. Used only to add up finished
        gradients, it is slower: 11 ms against 5 for 0.6 million weights, and 0.9 s against 0.8 for 146 million (two
        processes, Gloo on loopback).
        """
        if self.size == 1:
            return
        used = torch.tensor([weight.grad is not None for weight in weights], dtype=torch.int32)
        distributed.all_reduce(used)
        weights = [weight for weight, users in zip(weights, used.tolist(), strict=True) if users]
        if not weights:
            return
        flat = torch.cat([(torch.zeros_like(each) if each.grad is None else each.grad).ravel() for each in weights])
        distributed.all_reduce(flat)
        for weight, gradient in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = gradient.view_as(weight)

    def added(self, figures: dict[str, float]) -> dict[str, float]:
        own = msgspec.msgpack.encode(figures)
        totals: dict[str, float] = {}
        for rank in range(self.size):
            for name, value in msgspec.msgpack.decode(self.told(own, rank)).items():
                totals[name] = totals.get(name, 0.0) + value
        return totals


ALONE = LearnerGroup()


@dataclass(frozen=True)
class GroupCollectors:
    """Gives every member a job's episodes. With no actors or simulators, each runs a share on its own device."""

    group: LearnerGroup
    own: Collects
    has_actors: bool

    def collect(self, job: Job, agent: Agent | None) -> Iterator[Trajectory]:
        if self.group.size == 1:
            return self.own.collect(job, agent)
        if self.has_actors or job.world.external_simulator:
            routes = job.routes if self.group.leads else []
        else:
            routes = job.routes[self.group.rank :: self.group.size]
        return iter(self.group.pooled(self.own.collect(replace(job, routes=routes), agent) if routes else ()))
