"""Objectives: losses over a policy's answers along whole episodes, and the episodes' named targets."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec
import numpy as np
import torch
from torch import Tensor

from gela_agent import Decisions, Policy, losses
from gela_agent.devices import computing_in, on_device
from gela_agent.policy import require_shape
from gela_core.errors import InputError, require_choice
from gela_core.registry import PartSettings, Registry, instance_or_subclass
from gela_envs import Trajectory
from gela_envs.contracts.trajectory import NO_LABEL


@dataclass(frozen=True)
class Replay:
    """A policy's answers in a part of a batch, with gradients. Its tensors have a row for each step that was taken."""

    trajectories: Sequence[Trajectory]  # this part's episodes
    batch: Sequence[Trajectory]  # the episodes of the whole batch
    decisions: Decisions  # in every state, which includes the last of an episode that ran out of steps

    @property
    def batch_steps(self) -> int:
        """The number of steps in the whole batch, of which this is a part."""
        return sum(trajectory.decisions for trajectory in self.batch)

    @property
    def logits(self) -> Tensor:
        """The policy's scores, (steps, actions). An action that is not allowed has −inf."""
        return self.where_acted(self.decisions.logits)

    def output(self, name: str) -> Tensor:
        """Returns one of the policy's `Decisions.outputs`, with a row for each step."""
        if name not in (outputs := self.decisions.outputs or {}):
            raise InputError(f"An objective reads the policy's output {name!r}. Add it to its `Decisions.outputs`.")
        return self.where_acted(outputs[name])

    def target(self, name: str) -> Tensor:
        """Returns one of the world's `targets`; or "teacher_action", "action" or "reward"."""
        usual = {"teacher_action": "teacher_actions", "action": "actions", "reward": "rewards"}
        if name in usual:
            return self.joined([getattr(each, usual[name]) for each in self.trajectories])
        try:
            require_choice("target", name, [*usual, *self.trajectories[0].targets])
        except InputError as error:
            raise InputError(f"{error} If a wrapper adds it, name that in --wrappers.") from None
        return self.joined([each.targets[name] for each in self.trajectories])

    def joined(self, arrays: Sequence[np.ndarray]) -> Tensor:
        """Returns the arrays, of which there is one for each trajectory, as one tensor on the policy's device."""
        return on_device(np.concatenate(arrays), self.decisions.logits.device)

    def where_acted(self, rows: Tensor) -> Tensor:
        """Takes a tensor with a row for every state, and returns the rows of those in which an action was taken."""
        return rows[self._acted]

    @cached_property
    def _acted(self) -> Tensor:
        acted = np.concatenate([np.arange(each.states) < each.decisions for each in self.trajectories])
        return on_device(np.flatnonzero(acted), self.decisions.logits.device)


class Objective:
    """A loss that a stage applies to each batch. A subclass writes `losses`."""

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        """Returns scalars by name. The learner adds them up over a batch's parts, so each should be a sum over the
        steps, divided by `len(replay.batch)` or `replay.batch_steps`.
        """
        raise NotImplementedError


def _with_settings(kind: Any, settings: dict[str, Any]) -> Objective:
    for name in settings:
        require_choice("setting", name, [each.name for each in fields(kind)])
    return msgspec.convert(settings, kind)


OBJECTIVES = Registry[Any](
    "objective",
    {"object": "gela_training.stages.objectives:NameObject"},
    instance_or_subclass(Objective),
    "Make it a subclass of gela_training.Objective, or an instance of one.",
    PartSettings(_with_settings, lambda part: (type(part), vars(part)) if is_dataclass(type(part)) else None),
)


def find_objective(name: str) -> Objective:
    """Returns the objective of that name, which may be an instance, or a class that needs no arguments."""
    found = OBJECTIVES.find(name)
    return found if isinstance(found, Objective) else found()


class Divisible(Protocol):
    """What the learner takes: a batch that it may divide into micro-batches."""

    @property
    def items(self) -> Sequence[Any]: ...

    def tokens(self, policy: Policy, item: Any) -> int: ...

    def take(self, policy: Policy, part: Sequence[Any], budget: int) -> dict[str, Tensor]:
        """Returns what a part of the items adds to each loss."""


@dataclass(frozen=True)
class Batch:
    """Episodes, and the objectives to take on one replay of them."""

    items: Sequence[Trajectory]  # the episodes
    objectives: Sequence[Objective]
    as_acted: bool = False  # replay without dropout or mirroring, so that unchanged weights give the actor's chances

    def tokens(self, policy: Policy, item: Trajectory) -> int:
        return policy.tokens(item)

    def take(self, policy: Policy, part: Sequence[Trajectory], budget: int) -> dict[str, Tensor]:
        too_long = policy.tokens(part[0]) > budget
        with computing_in(policy.precision, policy.device):
            replayed = policy.replay_long(part[0], budget) if too_long else policy.replay(part)
        replayed.checked(sum(each.states for each in part), part[0].observations["action_mask"].shape[1])
        replay = Replay(part, self.items, replayed.in_float32())
        totals: dict[str, Tensor] = {}
        for objective in self.objectives:
            for name, loss in objective.losses(replay).items():
                if getattr(loss, "ndim", None) != 0:
                    raise InputError(f"The loss {name!r} must be a tensor of one number. Sum it over the steps.")
                totals[name] = totals[name] + loss if name in totals else loss
        return totals


@dataclass(frozen=True)
class Imitate(Objective):
    """weight · cross-entropy against the teacher, summed over steps and averaged over episodes.

    With an inflection weight, each episode's sum is AerialVLN's weighted mean instead.
    """

    weight: float = 1.0
    inflection_weight: float | None = None

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        labels = replay.target("teacher_action")
        weights = replay.joined(list(map(self._step_weights, replay.trajectories))) * (self.weight / len(replay.batch))
        if "node" in replay.trajectories[0].observations:  # DUET has no logit for going back to a goal that it passed
            possible = replay.logits.gather(1, labels[:, None])[:, 0].isfinite()
            labels, weights = labels * possible, weights * possible
        return replay.decisions.imitation_losses(replay._acted, labels, weights)

    def _step_weights(self, trajectory: Trajectory) -> np.ndarray:
        if self.inflection_weight is None:
            return np.ones(trajectory.decisions, np.float32)
        weights = losses.inflection_weights(trajectory.teacher_actions, self.inflection_weight)
        return weights / weights.sum()


@dataclass(frozen=True)
class NameObject(Objective):
    """weight · cross-entropy of the object head wherever the episode's object is offered, as DUET trains it.

    Imitation alone teaches that head only where the teacher stops.
    """

    weight: float = 1.0

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        wanted = replay.target("object")
        offered = wanted != NO_LABEL
        logits = torch.where(offered[:, None], replay.output("object"), 0)  # a state may have no object at all
        return {"object": losses.imitation_loss(logits, wanted * offered, offered * self.weight / len(replay.batch))}


def critics_values(decisions: Decisions) -> Tensor:
    if decisions.values is None:
        raise InputError("RL needs a critic, but the policy returns no values. Add them, or pass --rl.method group.")
    require_shape("values", decisions.values, (len(decisions.logits),))
    return decisions.values


@dataclass(frozen=True)
class ActorCritic(Objective):
    """A2C, averaged over steps. An episode that ran out of steps is continued by the critic's value."""

    discount: float = 0.9
    entropy_weight: float = 0.01

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        every_value = critics_values(replay.decisions)
        logits = replay.where_acted(replay.decisions.acting_logits)
        values = replay.where_acted(every_value)
        returns = self._returns(every_value.detach(), replay)
        steps = replay.batch_steps
        return {
            "policy": losses.policy_gradient_loss(logits, replay.target("action"), returns - values) / steps,
            "value": losses.value_loss(values, returns) / steps,
            "entropy": -self.entropy_weight * losses.entropy(logits) / steps,
        }

    def _returns(self, values: Tensor, replay: Replay) -> Tensor:
        """Returns each step's discounted rewards, plus its share of the last state's value, kept on the device."""
        episodes = replay.trajectories
        earned = [losses.discounted_returns(each.rewards, 0.0, self.discount) for each in episodes]
        goes_on = [each.states - each.decisions for each in episodes]  # 1 if it ran out of steps, and otherwise 0
        pairs = zip(episodes, goes_on, strict=True)
        shares = [losses.discounted_returns(np.zeros_like(each.rewards), tail, self.discount) for each, tail in pairs]
        last_rows = (np.cumsum([each.states for each in episodes]) - 1).repeat([each.decisions for each in episodes])
        return replay.joined(earned) + replay.joined(shares) * values[on_device(last_rows, values.device)]
