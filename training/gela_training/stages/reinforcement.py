"""Reinforcement learning: A2C, PPO, and a group-relative PPO that needs no critic."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np
import torch

from gela_agent.checkpoint import Blueprint
from gela_core.errors import InputError, require_at_least, require_between, require_choice
from gela_core.seeds import derive_seed
from gela_core.settings import as_tuple
from gela_envs import Trajectory
from gela_training.stages import proximal
from gela_training.stages.objectives import ActorCritic, Batch
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext

_NOT_FOR_A2C = ("kl_weight", "temperature", "batches_per_collection", "epochs")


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
        if self.uses_store:
            setup.rounds.plan(setup.splits.training[0])
        return (Reinforcement if self.method == "a2c" else Proximal)(self, setup)


class Reinforcement(Stage):
    """A2C. Episodes are sampled by the very weights that learn from them, so they need no importance weights."""

    config: RlConfig

    def __init__(self, config: RlConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self.teacher_seed = derive_seed(setup.seed, "teacher")  # so that the two batches are of other episodes
        world, self._own = setup.splits.validation.world, list[Trajectory]()
        for name in config.reward_metrics:
            require_choice("reward metric", name, world.metric_names)
        self._signs = [(name, world.options.task.metric(name).sign) for name in config.reward_metrics]

    def batches(self, context: StepContext) -> list[Batch]:
        config, batches = self.config, [self._own_batch(context)]
        if config.imitation_weight:
            taught = self.stored_episodes(context, 1) if config.from_store else self.teacher_episodes(context)
            batches.append(Batch(taught, [self.imitation(config.imitation_weight)]))
        return batches

    def figures(self) -> dict[str, float]:
        return {"reward": float(np.mean([each.rewards.sum() for each in self._own]))}

    def _own_batch(self, context: StepContext) -> Batch:
        config = self.config
        self._own = list(map(self._rewarded, self.own_episodes(context, steps_per_scene=config.steps_per_scene)))
        return Batch(self._own, [ActorCritic(config.discount, config.entropy_weight)])

    def _rewarded(self, episode: Trajectory) -> Trajectory:
        """One that has been paid its score is over, even if it only ran out of steps."""
        rewards = episode.rewards * self.config.world_reward_weight
        rewards[-1] += sum(sign * episode.metrics[name] for name, sign in self._signs)
        paid = msgspec.structs.replace(episode, rewards=rewards)
        return paid.stopped_after(paid.decisions) if self._signs else paid


class Proximal(Reinforcement):
    """Learns from a collection for several updates. The version that its episodes record says how far it has come."""

    def __init__(self, config: RlConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self._updates = config.batches_per_collection * config.epochs  # for each collection
        self._anchor_weights: dict[str, torch.Tensor] = {}
        self._collections, self._unfinished = 0, dict[str, Any]()  # the latest, while it has updates left to serve

    def begin(self) -> None:
        super().begin()
        if self.config.kl_weight:
            policy = self.setup.policy
            self._anchor = Blueprint.of(policy).build().to(policy.device)
            self._anchor.load_state_dict(self._anchor_weights or policy.state_dict())
            self._anchor.attach(self.setup.splits.training[0].world)
            self._anchor.precision, self._anchor_weights = policy.precision, self._anchor.state_dict()

    def state_dict(self) -> dict[str, Any]:
        anchor = {f"anchor.{name}": weight for name, weight in self._anchor_weights.items()}
        return {"collections": self._collections} | self._unfinished | anchor

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A collection that was made with other settings is dropped."""
        self._collections, saved = state.pop("collections", 0), state.pop("episodes", None)
        if (settings := state.pop("settings", None)) == repr(self.config):
            self._unfinished = {"episodes": saved.cpu(), "settings": settings}
            encoded = msgspec.msgpack.decode(self._unfinished["episodes"].numpy().data, type=list[bytes])
            self._own = list(map(Trajectory.from_bytes, encoded))
        self._anchor_weights = {name.removeprefix("anchor."): weight for name, weight in state.items()}

    def _own_batch(self, context: StepContext) -> Batch:
        config = self.config
        if not self._own or context.version - self._own[0].weights_version >= self._updates:
            self._collect(context)
        version = self._own[0].weights_version
        if (lag := context.version - version) == self._updates - 1:
            self._unfinished = {}
        epoch, number = divmod(lag, config.batches_per_collection)
        telling = [each for each in self._own if each.targets["advantage"].any()]
        order = np.random.default_rng([self.setup.seed, version, epoch]).permutation(len(telling))
        chosen = [telling[index] for index in np.array_split(order, config.batches_per_collection)[number]]
        value_weight = config.value_weight * (config.method == "ppo")
        objective = proximal.ClippedPolicy(
            config.clip, config.temperature, config.entropy_weight, value_weight, config.kl_weight
        )
        return Batch(chosen, [objective], as_acted=True)

    def _collect(self, context: StepContext) -> None:
        config, tries = self.config, self.config.group_size if self.config.method == "group" else 1
        sampled = self.own_episodes(
            replace(context, step=self._collections),
            steps_per_scene=config.steps_per_scene and -(-config.steps_per_scene // self._updates),
            count=-(-config.batch_size * config.batches_per_collection // tries),
            repeats=tries,
            temperature=config.temperature,
        )
        own = list(map(self._rewarded, sampled))
        if config.method == "group":
            own = proximal.judged_in_groups(own)
        else:
            own = proximal.judged_by_critic(own, self.setup.policy, config.discount, config.gae_lambda)
        self._own = proximal.anchored(own, self._anchor) if config.kl_weight else own
        self._collections += 1
        if self._updates > 1:
            encoded = bytearray(msgspec.msgpack.encode([each.to_bytes() for each in self._own]))
            self._unfinished = {"episodes": torch.frombuffer(encoded, dtype=torch.uint8), "settings": repr(config)}
