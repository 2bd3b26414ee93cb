"""Reinforcement learning."""

from dataclasses import dataclass

from gela_core.errors import require_at_least, require_between
from gela_core.seeds import derive_seed
from gela_training.stages.objectives import ActorCritic, Batch
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext


@dataclass(frozen=True)
class RlConfig(StageConfig):
    """A2C on one batch of the policy's own episodes, plus imitation on another batch."""

    imitation_weight: float = 0.2  # 0 is A2C alone
    discount: float = 0.9
    entropy_weight: float = 0.01
    from_store: bool = False  # take imitation's batch from DAgger's round 0, and do not collect it anew
    steps_per_scene: int | None = None  # stay so long in one scene, so that simulators seldom restart; None mixes them

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, imitation_weight=self.imitation_weight, entropy_weight=self.entropy_weight)
        require_at_least(1, steps_per_scene=self.steps_per_scene)
        require_between(0, 1, discount=self.discount)

    @property
    def uses_store(self) -> bool:
        return self.from_store and self.imitation_weight > 0

    def build(self, setup: StageSetup) -> Stage:
        if self.uses_store:
            setup.rounds.plan(setup.splits.training[0])
        return Reinforcement(self, setup)


class Reinforcement(Stage):
    """Episodes are sampled by the very weights that learn from them, so they need no importance weights."""

    def __init__(self, config: RlConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self.teacher_seed = derive_seed(setup.seed, "teacher")  # so that the two batches are of other episodes

    def batches(self, context: StepContext) -> list[Batch]:
        config = self.config
        own = self.own_episodes(context, steps_per_scene=config.steps_per_scene)
        batches = [Batch(own, [ActorCritic(config.discount, config.entropy_weight)])]
        if config.imitation_weight:
            taught = self.stored_episodes(context, 1) if config.from_store else self.teacher_episodes(context)
            batches.append(Batch(taught, [self.imitation(config.imitation_weight)]))
        return batches
