"""What a stage must offer: its config, what it collects, its objectives, and any state that resuming needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import get_annotations
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gela_agent import Interface, Policy
from gela_agent.backbone.policy import Backbone
from gela_core.errors import InputError, require_at_least, require_between
from gela_core.files import absolute
from gela_core.registry import Registry, instance_or_subclass
from gela_core.seeds import derive_seed
from gela_core.settings import as_tuple, only_with
from gela_envs import Behaviour, Trajectory, WorldOptions
from gela_training.data.collector import Collects, completed
from gela_training.data.demonstrations import TeacherBatches
from gela_training.data.splits import Splits
from gela_training.distributed.learner_group import GroupCollectors
from gela_training.stages.objectives import OBJECTIVES, Divisible, Imitate, Objective
from gela_training.stages.pointing import ImitateAndPoint
from gela_training.stages.rounds import Best, Rounds


@dataclass(frozen=True)
class StageConfig:
    """What every stage has. Each starts a fresh optimiser from the weights that the stage before it left.

    A subclass adds its own settings, and writes `build`.
    """

    steps: int = 0  # updates; 0 skips the stage
    batch_size: int = 64  # episodes in each update
    learning_rate: float = 1e-3  # at its peak
    warmup_steps: int = 0  # the rate rises linearly over these
    final_rate_share: float = 1.0  # and then falls linearly, to this share of itself at the last step
    betas: tuple[float, float] = (0.9, 0.999)  # AdamW's
    epsilon: float = 1e-8  # AdamW's
    weight_decay: float = 0.01  # decoupled, as in AdamW
    decay_vectors: bool = True  # False exempts biases and the norms' gains
    clip_norm: float = 40.0  # the gradient is clipped to this norm, but for the critic's part
    validate_every: int = 500  # steps; a stage's last step and the end of a DAgger round validate too
    collisions: bool = only_with("collisions", False)  # whether they end the flights that this stage collects
    features: str | None = only_with("features", None)  # its own file, in place of the run's features and mix_features
    # More losses on each of its batches: my.module:NAME, or "object" for naming an object wherever it is in sight.
    objectives: tuple[str | Objective, ...] = field(default=(), kw_only=True)
    # "muon" moves the layers' matrices by Muon, and the rest by AdamW. A small model learns more from each update.
    optimiser: Literal["adamw", "muon"] = field(default="adamw", kw_only=True)

    def __post_init__(self) -> None:
        if "__dataclass_fields__" not in vars(kind := type(self)) and get_annotations(kind):
            raise InputError(f"The settings of {kind.__name__} would be lost. Put @dataclass(frozen=True) above it.")
        object.__setattr__(self, "objectives", tuple(map(OBJECTIVES.name_of, as_tuple(self.objectives))))
        require_at_least(1, batch_size=self.batch_size, validate_every=self.validate_every)
        require_at_least(0, steps=self.steps, warmup_steps=self.warmup_steps, learning_rate=self.learning_rate)
        require_at_least(0, weight_decay=self.weight_decay, clip_norm=self.clip_norm)
        require_between(0, 1, final_rate_share=self.final_rate_share, epsilon=self.epsilon)
        require_between(0, 0.999999, **{"the first beta": self.betas[0], "the second beta": self.betas[1]})

    def rate_at(self, step: int) -> float:
        """The learning rate for a step, counted from 0."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        gone = (step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1)
        return self.learning_rate * (1 - gone * (1 - self.final_rate_share))

    def build(self, setup: "StageSetup") -> "Stage":
        """Make the stage that these settings describe."""
        raise InputError(f"{type(self).__name__} cannot make its stage. Write its `build`.")

    @property
    def uses_store(self) -> bool:
        return False

    @property
    def split_names(self) -> tuple[str, ...]:
        """Those that it trains on, if not the run's."""
        return ()

    def world_options(self, options: WorldOptions) -> WorldOptions:
        """Those of its worlds, from the run's."""
        if self.features and not options.task.has("features"):
            raise InputError(f"The task {options.task.name} has no feature files. Leave the stage's `features` out.")
        return options.changed(features=self.features, mix_features=None) if self.features else options

    def interface(self, interface: Interface, splits: Splits) -> Interface:
        """A new policy's, with any heads that only this stage needs."""
        return interface

    def anchored(self) -> "StageConfig":
        """With its paths made absolute."""
        return replace(self, features=self.features and absolute(self.features))


@dataclass(frozen=True)
class StageSetup:
    """What a run gives each of its stages."""

    policy: Policy
    seed: int  # the stage's own
    splits: Splits
    rounds: Rounds
    inflection_weight: float | None
    cores: int = 1  # the run's replay threads, for work that a stage does by itself


@dataclass(frozen=True)
class StepContext:
    """What the trainer lends a stage for a step."""

    step: int  # the update's number within this stage, from 0
    collectors: GroupCollectors
    version: int  # how many updates the policy has had
    best: Best  # returns the best policy so far, and its version


class Stage:
    """A subclass writes `batches`. With several learners each has a copy, and all must collect alike."""

    files: Sequence[Path] = ()  # that it reads besides its worlds', for the run's record

    def __init__(self, config: Any, setup: StageSetup) -> None:
        self.config = config
        self.setup = setup
        self.teacher_seed = setup.seed
        if config.uses_store:
            setup.rounds.plan(setup.splits.training[0])  # round 0, the teacher's

    def batches(self, context: StepContext) -> Sequence[Divisible]:
        """What to learn from in one update. All that it keeps from earlier steps belongs in `state_dict`."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Tensors, and values that JSON can hold. It is taken after each update, and saved with the run."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called when a run resumes."""

    def figures(self) -> dict[str, float]:
        """To log beside the latest update's losses."""
        return {}

    def teacher_episodes(self, context: StepContext) -> list[Trajectory]:
        """This step's batch of the teacher's episodes. Splits take turns."""
        return self._teacher_batches.batch(context.step, context.collectors)

    def own_episodes(
        self,
        context: StepContext,
        teacher_share: float = 0.0,
        *,
        steps_per_scene: int | None = None,
        count: int | None = None,
        repeats: int = 1,
        temperature: float = 1.0,
    ) -> list[Trajectory]:
        """This step's batch of episodes, or `count` of them, each sampled `repeats` times by the current weights."""
        pools, size, seed = self.setup.splits.training, count or self.config.batch_size, self.setup.seed
        turn, which = divmod(context.step, len(pools))
        behaviour = Behaviour(
            teacher_share,
            seed=derive_seed(seed, context.step),
            weights_version=context.version,
            temperature=temperature,
        )
        pool = pools[which].one_scene(derive_seed(seed, turn // steps_per_scene)) if steps_per_scene else pools[which]
        job = pool.job(pool.draw(seed, turn * size, size) * repeats, behaviour, self.config.collisions)
        return list(completed(context.collectors.collect(job, self.setup.policy)))

    def stored_episodes(self, context: StepContext, rounds: int, own_share: float | None = None) -> list[Trajectory]:
        """This step's batch from the store's first so many rounds. Its config must say that it `uses_store`."""
        rng, config = np.random.default_rng([self.setup.seed, context.step]), self.config
        return self.setup.rounds.sample(
            rounds, config.batch_size, rng, config.collisions, context.collectors, context.best, own_share
        )

    def imitation(self, weight: float = 1.0) -> Imitate:
        """The run's form of that objective."""
        if isinstance(policy := self.setup.policy, Backbone) and policy.config.pointer:
            pointing = policy.config.pointer_weight, policy.config.pointer_pace, policy.config.pointer_grounding
            return ImitateAndPoint(weight, self.setup.inflection_weight, *pointing)
        return Imitate(weight, self.setup.inflection_weight)

    def begin(self) -> None:
        """Get the policy ready, just before its optimiser is made."""
        self.setup.policy.attach(self.setup.splits.training[0].world)
        if isinstance(self.setup.policy, Backbone):
            self.setup.policy.set_pretraining(None)

    def validates_after(self, steps: int) -> bool:
        """Whether the stage needs a validation now, besides the regular ones."""
        return False

    def own_validation(self, collectors: Collects) -> dict[str, float] | None:
        """The figures of a stage that is not judged by navigating."""
        return None

    @cached_property
    def _teacher_batches(self) -> TeacherBatches:
        pools = self.setup.splits.training
        return TeacherBatches(pools, self.config.batch_size, self.config.collisions, self.teacher_seed)


STAGES = Registry[Any](
    "stage",
    {
        "pretrain": "gela_training.stages.pretraining:PretrainConfig",
        "align": "gela_training.stages.aligning:AlignConfig",
        "imitation": "gela_training.stages.imitation:ImitationConfig",
        "dagger": "gela_training.stages.imitation:DaggerConfig",
        "spoken": "gela_training.stages.spoken:SpokenConfig",
        "interactive": "gela_training.stages.imitation:InteractiveConfig",
        "rl": "gela_training.stages.reinforcement:RlConfig",
    },
    instance_or_subclass(StageConfig),
    "Make it a subclass of gela_training.StageConfig, or an instance of one.",
)
