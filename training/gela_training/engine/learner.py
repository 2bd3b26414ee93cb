"""Turning a batch into an update, in micro-batches whose gradients add up to one large batch's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from gela_agent import Policy, noise
from gela_agent.devices import using_threads
from gela_training.distributed.learner_group import ALONE, LearnerGroup
from gela_training.engine.muon import Muon, layer_matrices
from gela_training.stages.objectives import Divisible
from gela_training.stages.stage import StageConfig

_Gradients = tuple[dict[str, Tensor], Sequence[Tensor | None]]  # the losses, and each trained weight's gradient


class _MicroBatch(NamedTuple):
    batch: Divisible
    items: list[Any]  # some of the batch's
    seed: int


@dataclass(frozen=True)
class ReplayThreads:
    """Threads that replay micro-batches side by side, one on each core."""

    count: int
    map: Callable[..., Iterator[Any]]  # results come in order, so gradients are always added in the same order


ONE_THREAD = ReplayThreads(1, map)


@contextmanager
def replay_threads(count: int) -> Iterator[ReplayThreads]:
    """PyTorch releases the interpreter's lock in every operation, so threads are enough."""
    if count == 1:
        yield ONE_THREAD
        return
    with using_threads(1), ThreadPoolExecutor(count) as pool:
        yield ReplayThreads(count, pool.map)


class Learner:
    """One stage's optimiser."""

    def __init__(
        self,
        policy: Policy,
        config: StageConfig,
        micro_batch_tokens: int,
        threads: ReplayThreads = ONE_THREAD,
        group: LearnerGroup = ALONE,
    ) -> None:
        self._group = group
        self._policy = policy
        self._config = config
        self._budget = micro_batch_tokens
        self._threads = threads
        trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
        matrices = layer_matrices(policy) if config.optimiser == "muon" else set()
        for_adamw = {name: weight for name, weight in trained.items() if name not in matrices}
        for_muon = {name: weight for name, weight in trained.items() if name in matrices}
        self._optimisers: list[Optimizer] = []
        if for_adamw:
            self._optimisers.append(AdamW(self._groups(for_adamw), betas=config.betas, eps=config.epsilon, fused=True))
        if for_muon:
            self._optimisers.append(Muon(self._groups(for_muon), threads.map))
        self._trained = {name: trained[name] for optimiser in self._optimisers for name in _names(optimiser)}

    def backpropagate(self, batches: Sequence[Divisible], seed: int) -> dict[str, float]:
        """Leave the clipped gradient on the weights. Returns each loss, and the gradient's norm before clipping."""
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        torch.manual_seed(seed + self._group.rank)
        parts = [(batch, items) for batch in batches if batch.items for items in self._divide(batch)]
        work = [_MicroBatch(batch, items, seed + number) for number, (batch, items) in enumerate(parts)]
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self._policy.device))
        for losses, gradients in self._differentiate_all(work[self._group.rank :: self._group.size]):
            for name, loss in losses.items():
                totals[f"loss/{name}"] += loss.detach()
            for weight, gradient in zip(self._trained.values(), gradients, strict=True):
                if gradient is None:
                    continue
                if weight.grad is None:  # a copy, because autograd may give two weights the same tensor
                    weight.grad = torch.empty_like(weight).copy_(gradient)
                else:
                    weight.grad.add_(gradient)
        # Each loss is divided by the whole batch's size, so this sum is the average of the learners' own gradients.
        self._group.add_gradients(list(self._trained.values()))
        clipped = [weight for name, weight in self._trained.items() if not name.startswith("critic.")]
        norm = torch.nn.utils.clip_grad_norm_(clipped, self._config.clip_norm)
        *own, gradient_norm = torch.stack([*totals.values(), norm]).tolist()
        report = self._group.added(dict(zip(totals, own, strict=True))) | {"gradient_norm": gradient_norm}
        if not np.isfinite(list(report.values())).all():
            raise FloatingPointError("The loss or its gradient is not finite. Lower the learning rate.")
        return report

    def apply(self, step: int) -> None:
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._config.rate_at(step) * group["share"]
            optimiser.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Returns the optimisers' moments, as flat tensors named after their weights."""
        return {
            f"optimiser.{name}.{moment}": value
            for optimiser in self._optimisers
            for name in _names(optimiser)
            for moment, value in optimiser.state.get(self._trained[name], {}).items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                name, _, moment = key.removeprefix("optimiser.").rpartition(".")
                moments[name][moment] = tensor
        for optimiser in self._optimisers:
            state = {number: moments[name] for number, name in enumerate(_names(optimiser)) if name in moments}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _groups(self, weights: Mapping[str, Tensor]) -> list[dict[str, Any]]:
        """Returns an optimiser's groups: the weights that share a decay and a rate."""
        kinds = defaultdict[tuple[bool, float], list[tuple[str, Tensor]]](list)
        for name, weight in weights.items():
            is_exempt = weight.ndim == 1 and not self._config.decay_vectors
            kinds[is_exempt, self._policy.rate_share(name)].append((name, weight))
        return [
            {"params": named, "weight_decay": 0.0 if is_exempt else self._config.weight_decay, "share": rate_share}
            for (is_exempt, rate_share), named in sorted(kinds.items())
        ]

    def _differentiate_all(self, work: Sequence[_MicroBatch]) -> Iterator[_Gradients]:
        """Threads share the policy and so its mode, which changes only between batches."""
        for as_acted, alike in groupby(work, key=lambda each: getattr(each.batch, "as_acted", False)):
            if not self._policy.training:
                self._policy.train()
            with self._policy.as_acting() if as_acted else nullcontext():
                yield from self._threads.map(self._differentiate, alike)

    def _differentiate(self, work: _MicroBatch) -> _Gradients:
        with noise.seeded(work.seed):
            losses = work.batch.take(self._policy, work.items, self._budget // self._threads.count)
        total = torch.stack(list(losses.values())).sum()
        return losses, torch.autograd.grad(total, list(self._trained.values()), allow_unused=True)

    def _divide(self, whole: Divisible) -> list[list[Any]]:
        """Returns equal shares for every learner's threads. Those at work fit the budget, unless one episode does not.

        Episodes of like size go together, which keeps attention's padding small.
        """
        sizes = np.array([whole.tokens(self._policy, item) for item in whole.items])
        order = np.argsort(sizes, kind="stable")
        threads = self._threads.count
        middles = (sizes[order].cumsum() - sizes[order] / 2) / sizes.sum()  # as shares of all the tokens
        for turns in count(math.ceil(sizes.sum() / (self._budget * self._group.size))):
            batch_numbers = (middles * turns * (threads * self._group.size)).astype(int)
            batches = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
            if all(len(batch) == 1 or sizes[batch].sum() * threads <= self._budget for batch in batches):
                break
        return [[whole.items[index] for index in batch] for batch in batches]


def _names(optimiser: Optimizer) -> list[str]:
    """Returns the names of its weights, in the order that it numbers them."""
    return [name for group in optimiser.param_groups for name in group["param_names"]]
