"""A batch with the losses to take on it, already scaled by the whole batch's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gela_agent import Decisions, Policy, losses
from gela_agent.devices import computing_in, on_device
from gela_agent.proxy.tasks import ACCURACY, Sample, Task
from gela_core import InputError
from gela_envs import Trajectory


class Objective(Protocol):
    @property
    def items(self) -> Sequence[Any]:
        """What the learner may divide among micro-batches."""

    def tokens(self, policy: Policy, item: Any) -> int: ...

    def take(self, policy: Policy, part: Sequence[Any], budget: int) -> dict[str, Tensor]:
        """What a part of the items adds to each loss."""


@dataclass(frozen=True)
class ProxyBatch:
    """One of pre-training's tasks, averaged over its units."""

    task: Task
    items: Sequence[Sample]

    def tokens(self, policy: Policy, item: Sample) -> int:
        return sum(map(self.task.policy.moment_tokens, item.moments))

    def take(self, policy: Policy, part: Sequence[Sample], budget: int) -> dict[str, Tensor]:
        units = sum(sample.units for sample in self.items)
        return {name: total / units for name, total in self.task.score(part).items() if name != ACCURACY}


@dataclass(frozen=True)
class _Replay:
    """Losses on a policy's answers along whole episodes."""

    items: Sequence[Trajectory]

    def tokens(self, policy: Policy, item: Trajectory) -> int:
        return policy.tokens(item)

    def take(self, policy: Policy, part: Sequence[Trajectory], budget: int) -> dict[str, Tensor]:
        too_long = policy.tokens(part[0]) > budget
        with computing_in(policy.precision, policy.device):
            replayed = policy.replay_long(part[0], budget) if too_long else policy.replay(part)
        return self.losses(replayed.in_float32(), part)

    def losses(self, replayed: Decisions, part: Sequence[Trajectory]) -> dict[str, Tensor]:
        raise NotImplementedError


@dataclass(frozen=True)
class Imitate(_Replay):
    """weight · cross-entropy against the teacher, summed over steps and averaged over episodes.

    With an inflection weight, each episode's sum is AerialVLN's weighted mean instead.
    """

    weight: float = 1.0
    inflection_weight: float | None = None

    def losses(self, replayed: Decisions, part: Sequence[Trajectory]) -> dict[str, Tensor]:
        logits = _where_acted(replayed.logits, part)
        labels = _joined([trajectory.teacher_actions for trajectory in part], logits)
        weights = _joined([self._step_weights(each) for each in part], logits) * (self.weight / len(self.items))
        found = {"imitation": losses.imitation_loss(logits, labels, weights)}
        if replayed.side_losses is not None:
            found["side"] = weights @ _where_acted(replayed.side_losses, part).gather(1, labels[:, None])[:, 0]
        return found

    def _step_weights(self, trajectory: Trajectory) -> np.ndarray:
        if self.inflection_weight is None:
            return np.ones(trajectory.decisions, np.float32)
        weights = losses.inflection_weights(trajectory.teacher_actions, self.inflection_weight)
        return weights / weights.sum()


@dataclass(frozen=True)
class ActorCritic(_Replay):
    """A2C, averaged over steps. An episode that ran out of steps is continued by the critic's value."""

    discount: float
    entropy_weight: float

    def losses(self, replayed: Decisions, part: Sequence[Trajectory]) -> dict[str, Tensor]:
        if replayed.values is None:
            raise InputError("RL needs a critic, but the policy returns no values. Add them, or skip that stage.")
        logits, values = _where_acted(replayed.acting_logits, part), _where_acted(replayed.values, part)
        returns, actions = (
            self._returns(replayed.values.detach(), part),
            _joined([each.actions for each in part], logits),
        )
        steps = sum(trajectory.decisions for trajectory in self.items)
        return {
            "policy": losses.policy_gradient_loss(logits, actions, returns - values) / steps,
            "value": losses.value_loss(values, returns) / steps,
            "entropy": -self.entropy_weight * losses.entropy(logits) / steps,
        }

    def _returns(self, values: Tensor, part: Sequence[Trajectory]) -> Tensor:
        """A return is linear in the final state's value, so that value need not leave the device."""
        earned = [losses.discounted_returns(each.rewards, 0.0, self.discount) for each in part]
        shares = [
            losses.discounted_returns(0 * each.rewards, each.states - each.decisions, self.discount) for each in part
        ]
        lasts = (np.cumsum([each.states for each in part]) - 1).repeat([each.decisions for each in part])
        return _joined(earned, values) + _joined(shares, values) * values[on_device(lasts, values.device)]


def _where_acted(rows: Tensor, part: Sequence[Trajectory]) -> Tensor:
    """Leave out each final state in which no action was taken."""
    acted = np.concatenate([np.arange(trajectory.states) < trajectory.decisions for trajectory in part])
    return rows[on_device(np.flatnonzero(acted), rows.device)]


def _joined(arrays: Sequence[np.ndarray], beside: Tensor) -> Tensor:
    return on_device(np.concatenate(arrays), beside.device)
