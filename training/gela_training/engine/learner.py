"""Turning a batch into an update, in micro-batches whose gradients add up to one large batch's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import count, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gela_agent import Policy, noise
from gela_training.distributed.learner_group import ALONE, LearnerGroup
from gela_training.engine.replay_threads import ONE_THREAD, ReplayThreads
from gela_training.stages.objectives import Divisible
from gela_training.stages.stage import StageConfig

_Part = tuple[Divisible, list[Any]]  # a batch, and some of its items
_Gradients = tuple[dict[str, Tensor], Sequence[Tensor | None]]  # after the losses that they are of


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
        self._policy, self._config, self._budget, self._threads = policy, config, micro_batch_tokens, threads
        trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
        kinds = defaultdict[tuple[bool, float], dict[str, Tensor]](dict)  # by exemption from decay, and rate
        for name, weight in trained.items():
            kinds[weight.ndim == 1 and not config.decay_vectors, policy.rate_share(name)][name] = weight
        ordered = sorted(kinds.items())
        self._trained = {name: weight for _, weights in ordered for name, weight in weights.items()}
        groups = [
            {"params": list(weights.values()), "weight_decay": config.weight_decay * (not exempt), "share": share}
            for (exempt, share), weights in ordered
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=config.betas, eps=config.epsilon, fused=True)

    def backpropagate(self, batches: Sequence[Divisible], seed: int) -> dict[str, float]:
        """Leave the clipped gradient on the weights. Returns each loss, and the gradient's norm before clipping."""
        self._optimiser.zero_grad()
        torch.manual_seed(seed + self._group.rank)
        work = [(batch, part) for batch in batches if batch.items for part in self._micro_batches(batch)]
        share = slice(self._group.rank, None, self._group.size)
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self._policy.device))
        for losses, gradients in self._differentiate_all(list(zip(work, count(seed), strict=False))[share]):
            for name, loss in losses.items():
                totals[f"loss/{name}"] += loss.detach()
            for weight, gradient in zip(self._trained.values(), gradients, strict=True):
                if gradient is not None:  # a copy, because autograd may give two weights the same tensor
                    weight.grad = (
                        torch.empty_like(weight).copy_(gradient) if weight.grad is None else weight.grad.add_(gradient)
                    )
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
        for group in self._optimiser.param_groups:
            group["lr"] = self._config.rate_at(step) * group["share"]
        self._optimiser.step()

    def state_dict(self) -> dict[str, Tensor]:
        """AdamW's moments, as flat tensors named after their weights."""
        return {
            f"optimiser.{name}.{moment}": value
            for name, weight in self._trained.items()
            for moment, value in self._optimiser.state.get(weight, {}).items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        numbers = {name: number for number, name in enumerate(self._trained)}
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in filter(lambda key: key.startswith("optimiser."), tensors):
            name, _, moment = key.removeprefix("optimiser.").rpartition(".")
            state[numbers[name]][moment] = tensors[key]
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(state)})

    def _differentiate_all(self, work: Sequence[tuple[_Part, int]]) -> Iterator[_Gradients]:
        """Threads share the policy and so its mode, which changes only between batches."""
        for as_acted, alike in groupby(work, key=lambda each: getattr(each[0][0], "as_acted", False)):
            if not self._policy.training:
                self._policy.train()
            with self._policy.as_acting() if as_acted else nullcontext():
                yield from self._threads.map(self._differentiate, *zip(*alike, strict=True))

    def _differentiate(self, work: _Part, seed: int) -> _Gradients:
        batch, part = work
        with noise.seeded(seed):
            losses = batch.take(self._policy, part, self._budget // self._threads.count)
        total = torch.stack(list(losses.values())).sum()
        return losses, torch.autograd.grad(total, list(self._trained.values()), allow_unused=True)

    def _micro_batches(self, whole: Divisible) -> list[list[Any]]:
        """Equal shares for every learner's threads, together within the budget unless one episode alone is over it.

        Episodes of like size go together, which keeps attention's padding small.
        """
        sizes = np.array([whole.tokens(self._policy, item) for item in whole.items])
        order, threads = np.argsort(sizes, kind="stable"), self._threads.count
        middles = (sizes[order].cumsum() - sizes[order] / 2) / sizes.sum()
        at_once = threads * self._group.size
        for turns in count(-(-sizes.sum() // (self._budget * self._group.size))):
            batches = np.split(order, np.flatnonzero(np.diff((middles * turns * at_once).astype(int))) + 1)
            if all(len(batch) == 1 or sizes[batch].sum() * threads <= self._budget for batch in batches):
                break
        return [[whole.items[index] for index in batch] for batch in batches]
