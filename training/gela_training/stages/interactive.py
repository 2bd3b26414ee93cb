"""DUET's fine-tuning: the policy acts, and the teacher says at each step what it should have done."""

from dataclasses import dataclass

import numpy as np

from gela_core.errors import require_at_least, require_between
from gela_core.seeds import derive_seed
from gela_envs import Trajectory
from gela_envs.contracts.trajectory import NO_LABEL
from gela_envs.contracts.world import STOP
from gela_training.stages.objectives import Batch
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext


@dataclass(frozen=True)
class InteractiveConfig(StageConfig):
    """Cross-entropy on one batch of the policy's own episodes, and on another of the teacher's. None is stored."""

    teacher_weight: float = 0.2  # of the second; 0 leaves it out
    teacher_share: float = 0.0  # the chance that the teacher's action is executed in the first
    until_goal: bool = True  # an episode ends where the teacher would first have stopped

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, teacher_weight=self.teacher_weight)
        require_between(0, 1, teacher_share=self.teacher_share)

    def build(self, setup: StageSetup) -> Stage:
        return Interactive(self, setup)


class Interactive(Stage):
    def __init__(self, config: InteractiveConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self.teacher_seed = derive_seed(setup.seed, "teacher")  # so that the two batches are of other episodes

    def batches(self, context: StepContext) -> list[Batch]:
        config = self.config
        own = self.own_episodes(context, config.teacher_share)
        batches = [Batch([until_goal(each) for each in own] if config.until_goal else own, [self.imitation()])]
        if config.teacher_weight:
            batches.append(Batch(self.teacher_episodes(context), [self.imitation(config.teacher_weight)]))
        return batches


def until_goal(walked: Trajectory) -> Trajectory:
    """Returns it up to where the teacher first stops, or names an object. On a map, a return is an ending too."""
    seen = walked.observations
    stops = walked.teacher_actions == STOP
    objects = walked.targets.get("object")
    if objects is not None:
        stops |= (objects != NO_LABEL) & (walked.teacher_actions == seen["candidate_view"].shape[1] + objects)
    if "node" in seen:
        steps = np.arange(1, walked.decisions)
        stops[:-1] |= seen["node_step"][steps, seen["node"][steps]] <= steps
    return walked.stopped_after(int(np.argmax(stops)) + 1) if stops.any() else walked
