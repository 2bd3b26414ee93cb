"""Reinforcement learning: A2C, PPO, and a group-relative PPO that needs no critic."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent import Decisions, Policy, losses
from gela_agent.checkpoint import Blueprint
from gela_agent.devices import computing_in
from gela_core.errors import InputError, require_at_least, require_between, require_choice
from gela_core.seeds import derive_seed
from gela_core.settings import as_tuple
from gela_envs import Trajectory
from gela_training.data.collector import cut
from gela_training.stages.objectives import ActorCritic, Batch, Objective, Replay, critics_values
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext

_NOT_FOR_A2C = ("kl_weight", "temperature", "batches_per_collection", "epochs")
_REPLAYED_AT_ONCE = 32  # episodes; without gradients they need little memory


@dataclass(frozen=True)
class RlConfig(StageConfig):
    """A policy gradient on one batch of the policy's own episodes, plus imitation on another batch."""

    imitation_weight: float = 0.2  # 0 leaves the teacher out
    discount: float = 0.9  # "group" has none
    entropy_weight: float = 0.01
    from_store: bool = False  # take imitation's batch from DAgger's round 0, and do not collect it anew
    steps_per_scene: int | None = None  # stay so long in one scene, so that simulators seldom restart; None mixes them

    # "ppo" clips its ratios, and uses GAE. "group" needs no critic: it compares tries at one instruction.
    method: Literal["a2c", "ppo", "group"] = "a2c"
    # The task's metrics, such as spl, whose sum is paid at the end. One where less is better counts against it.
    reward_metrics: tuple[str, ...] = ()
    world_reward_weight: float = 1.0  # of the rewards that the world gives at each step

    # The rest are for "ppo" and "group".
    kl_weight: float = 0.0  # of the divergence from the policy that the stage began with
    temperature: float = 1.0  # of sampling; below 1, episodes are more like the greedy ones that are scored
    batches_per_collection: int = 1  # so many are collected at once, by the same weights
    epochs: int = 1  # and each is learnt from so many times
    clip: float = 0.2  # a ratio earns nothing by going further than this from 1
    gae_lambda: float = 0.95  # for "ppo": 0 trusts the critic after one step, and 1 not at all
    value_weight: float = 0.5  # for "ppo": of the critic's loss
    group_size: int = 8  # for "group": tries at each instruction

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "reward_metrics", as_tuple(self.reward_metrics))
        require_choice("RL method", self.method, ("a2c", "ppo", "group"))
        require_at_least(0, imitation_weight=self.imitation_weight, entropy_weight=self.entropy_weight)
        require_at_least(0, kl_weight=self.kl_weight, value_weight=self.value_weight)
        require_at_least(0, world_reward_weight=self.world_reward_weight)
        require_at_least(0.01, temperature=self.temperature)
        require_at_least(1, steps_per_scene=self.steps_per_scene, epochs=self.epochs)
        require_at_least(1, batches_per_collection=self.batches_per_collection)
        require_at_least(2, group_size=self.group_size)
        require_between(0, 1, discount=self.discount, gae_lambda=self.gae_lambda, clip=self.clip)
        if not (self.reward_metrics or self.world_reward_weight):
            raise InputError("RL would have no reward. Give it reward_metrics, or a world_reward_weight above 0.")
        for name in _NOT_FOR_A2C:
            if self.method == "a2c" and getattr(self, name) != getattr(RlConfig, name):
                raise InputError(f"A2C has no {name}. Pass --rl.method ppo or group, or leave it at its default.")

    @property
    def uses_store(self) -> bool:
        return self.from_store and self.imitation_weight > 0

    def build(self, setup: StageSetup) -> Stage:
        return Reinforcement(self, setup) if self.method == "a2c" else Ppo(self, setup)


class Reinforcement(Stage):
    """A2C. Episodes are sampled by the very weights that learn from them, so they need no importance weights."""

    config: RlConfig

    def __init__(self, config: RlConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self.teacher_seed = derive_seed(setup.seed, "teacher")  # so that the two batches are of other episodes
        self._episodes: list[Trajectory] = []  # the policy's latest
        world = setup.splits.validation.world
        for name in config.reward_metrics:
            require_choice("reward metric", name, world.metric_names)
        self._metric_signs = [(name, world.options.task.metric(name).sign) for name in config.reward_metrics]

    def batches(self, context: StepContext) -> list[Batch]:
        batches = [self._own_batch(context)]
        if self.config.imitation_weight:
            taught = self.stored_episodes(context, 1) if self.config.from_store else self.teacher_episodes(context)
            batches.append(Batch(taught, [self.imitation(self.config.imitation_weight)]))
        return batches

    def figures(self) -> dict[str, float]:
        return {"reward": float(np.mean([each.rewards.sum() for each in self._episodes]))}

    def _own_batch(self, context: StepContext) -> Batch:
        sampled = self.own_episodes(context, steps_per_scene=self.config.steps_per_scene)
        self._episodes = [self._rewarded(each) for each in sampled]
        return Batch(self._episodes, [ActorCritic(self.config.discount, self.config.entropy_weight)])

    def _rewarded(self, episode: Trajectory) -> Trajectory:
        """Returns it with this stage's rewards. Once paid its score it is over, even if it only ran out of steps."""
        rewards = episode.rewards * self.config.world_reward_weight
        rewards[-1] += sum(sign * episode.metrics[name] for name, sign in self._metric_signs)
        paid = msgspec.structs.replace(episode, rewards=rewards)
        return paid.stopped_after(paid.decisions) if self._metric_signs else paid


class Ppo(Reinforcement):
    """PPO and its group-relative form: collect episodes, give each step an advantage, and learn for several updates.

    The anchor is the policy that the stage began with. The loss can include the divergence from it.
    """

    def __init__(self, config: RlConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self._updates_per_collection = config.batches_per_collection * config.epochs
        self._collections = 0
        self._unfinished: dict[str, Any] = {}  # the latest collection, to be saved while it has updates left to serve
        self._anchor_weights: dict[str, Tensor] = {}

    def begin(self) -> None:
        super().begin()
        if self.config.kl_weight:
            policy = self.setup.policy
            self._anchor = Blueprint.of(policy).build().to(policy.device)
            self._anchor.load_state_dict(self._anchor_weights or policy.state_dict())
            self._anchor.attach(self.setup.splits.training[0].world)
            self._anchor.precision = policy.precision
            self._anchor_weights = self._anchor.state_dict()

    def _own_batch(self, context: StepContext) -> Batch:
        config = self.config
        if not self._episodes or context.version - self._episodes[0].weights_version >= self._updates_per_collection:
            self._collect(context)
        collected_at = self._episodes[0].weights_version
        updates_since = context.version - collected_at
        if updates_since == self._updates_per_collection - 1:
            self._unfinished = {}

        epoch, minibatch = divmod(updates_since, config.batches_per_collection)
        informative = [each for each in self._episodes if each.targets["advantage"].any()]
        order = np.random.default_rng([self.setup.seed, collected_at, epoch]).permutation(len(informative))
        chosen = np.array_split(order, config.batches_per_collection)[minibatch]
        value_weight = config.value_weight if config.method == "ppo" else 0.0
        loss = PpoLoss(config.clip, config.temperature, config.entropy_weight, value_weight, config.kl_weight)
        return Batch([informative[number] for number in chosen], [loss], as_acted=True)

    def _collect(self, context: StepContext) -> None:
        config = self.config
        tries = config.group_size if config.method == "group" else 1
        sampled = self.own_episodes(
            replace(context, step=self._collections),
            steps_per_scene=config.steps_per_scene and math.ceil(config.steps_per_scene / self._updates_per_collection),
            count=math.ceil(config.batch_size * config.batches_per_collection / tries),
            repeats=tries,
            temperature=config.temperature,
        )
        episodes = [self._rewarded(each) for each in sampled]
        if config.method == "group":
            episodes = with_group_advantages(episodes)
        else:
            episodes = with_gae(episodes, self.setup.policy, config.discount, config.gae_lambda)
        if config.kl_weight:
            anchor_logits = _replay_each(self._anchor, episodes, lambda decisions: decisions.logits)
            pairs = zip(episodes, anchor_logits, strict=True)
            episodes = [_with_targets(each, {"anchor": logits[: each.decisions]}) for each, logits in pairs]
        self._episodes = episodes
        self._collections += 1
        if self._updates_per_collection > 1:
            encoded = bytearray(msgspec.msgpack.encode([each.to_bytes() for each in episodes]))
            self._unfinished = {"episodes": torch.frombuffer(encoded, dtype=torch.uint8), "settings": repr(config)}

    def state_dict(self) -> dict[str, Any]:
        anchor = {f"anchor.{name}": weight for name, weight in self._anchor_weights.items()}
        return {"collections": self._collections} | self._unfinished | anchor

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._collections = state.pop("collections", 0)
        saved = state.pop("episodes", None)
        if state.pop("settings", None) == repr(self.config):  # a collection made with other settings is dropped
            self._unfinished = {"episodes": saved.cpu(), "settings": repr(self.config)}
            encoded = msgspec.msgpack.decode(self._unfinished["episodes"].numpy().data, type=list[bytes])
            self._episodes = [Trajectory.from_bytes(each) for each in encoded]
        self._anchor_weights = {name.removeprefix("anchor."): weight for name, weight in state.items()}


@dataclass(frozen=True)
class PpoLoss(Objective):
    """PPO's losses, averaged over steps, on a batch that is replayed `as_acted`.

    It reads the targets "advantage"; "return" if it trains a critic; and "anchor" if it has a `kl_weight`.
    """

    clip: float = 0.2
    temperature: float = 1.0  # that the episodes were sampled at
    entropy_weight: float = 0.0
    value_weight: float = 0.0
    kl_weight: float = 0.0

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        sums = {"policy": losses.clipped_policy_loss(self.ratios(replay), replay.target("advantage"), self.clip)}
        if self.entropy_weight:
            sums["entropy"] = -self.entropy_weight * losses.entropy(self._logits(replay))
        if self.value_weight:
            values = replay.where_acted(critics_values(replay.decisions))
            sums["value"] = self.value_weight * losses.value_loss(values, replay.target("return"))
        if self.kl_weight:
            sums["kl"] = self.kl_weight * losses.divergence(replay.target("anchor"), replay.logits)
        return {name: total / replay.batch_steps for name, total in sums.items()}

    def ratios(self, replay: Replay) -> Tensor:
        """Returns each action's chance now, over its chance under the weights that acted, however old those are."""
        log_probs = -functional.cross_entropy(self._logits(replay), replay.target("action"), reduction="none")
        old_log_probs = replay.joined([each.log_probs for each in replay.trajectories])
        return (log_probs - old_log_probs).exp()

    def _logits(self, replay: Replay) -> Tensor:
        return replay.where_acted(replay.decisions.acting_logits) / self.temperature


def with_gae(episodes: list[Trajectory], policy: Policy, discount: float, gae_lambda: float) -> list[Trajectory]:
    """Returns them with GAE as the "advantage", standardised over all their steps, and with the critic's "return"."""
    valued = list(zip(episodes, _replay_each(policy, episodes, critics_values), strict=True))
    advantages = [losses.generalised_advantages(each.rewards, values, discount, gae_lambda) for each, values in valued]
    mean = np.concatenate(advantages).mean()
    spread = np.concatenate(advantages).std() + 1e-6
    return [
        _with_targets(each, {"advantage": (advantage - mean) / spread, "return": advantage + values[: each.decisions]})
        for (each, values), advantage in zip(valued, advantages, strict=True)
    ]


def with_group_advantages(episodes: list[Trajectory]) -> list[Trajectory]:
    """Returns them with one "advantage" for all steps: the total reward, less the mean of that instruction's tries.

    All are divided by one spread. Each group's own would make much of a group whose tries hardly differ.
    """
    totals = np.array([each.rewards.sum() for each in episodes], float)
    groups = defaultdict(list)
    for number, each in enumerate(episodes):
        groups[each.episode_id].append(number)
    for numbers in groups.values():
        totals[numbers] = (totals[numbers, None] - totals[numbers]).mean(axis=1)  # exactly 0 where all are alike
    advantages = totals / (totals.std() + 1e-6)
    return [
        _with_targets(each, {"advantage": np.full(each.decisions, advantage, np.float32)})
        for each, advantage in zip(episodes, advantages, strict=True)
    ]


def _replay_each(policy: Policy, episodes: list[Trajectory], read: Callable[[Decisions], Tensor]) -> list[np.ndarray]:
    """Returns, for each episode, the rows that `read` takes from the policy's decisions. It keeps no gradients."""
    policy.eval()
    parts = []
    for some in cut(episodes, _REPLAYED_AT_ONCE):
        with torch.no_grad(), computing_in(policy.precision, policy.device):
            decisions = policy.replay(some)
        parts.append(read(decisions.in_float32()))
    ends = np.cumsum([each.states for each in episodes])
    return np.split(torch.cat(parts).cpu().numpy(), ends[:-1])


def _with_targets(episode: Trajectory, targets: dict[str, np.ndarray]) -> Trajectory:
    return msgspec.structs.replace(episode, targets=episode.targets | targets)
