"""Imitation of the teacher's own episodes."""

from dataclasses import dataclass

from gela_training.stages.objectives import Batch
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext


@dataclass(frozen=True)
class ImitationConfig(StageConfig):
    """Cross-entropy on the teacher's own episodes."""

    from_store: bool = False  # collect them once, as DAgger's round 0, and not anew for each epoch

    @property
    def uses_store(self) -> bool:
        return self.from_store

    def build(self, setup: StageSetup) -> Stage:
        if self.from_store:
            setup.rounds.plan(setup.splits.training[0])
        return Imitation(self, setup)


class Imitation(Stage):
    def batches(self, context: StepContext) -> list[Batch]:
        episodes = self.stored_episodes(context, 1) if self.config.from_store else self.teacher_episodes(context)
        return [Batch(episodes, [self.imitation()])]
