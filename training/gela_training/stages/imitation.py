"""Imitating the teacher: along its own episodes, in DAgger's stored rounds, or as the policy acts, as DUET does."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from gela_core.errors import require_at_least, require_between
from gela_core.files import absolute
from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory
from gela_envs.contracts.trajectory import NO_LABEL
from gela_envs.contracts.world import STOP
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
        return Imitation(self, setup)


class Imitation(Stage):
    def batches(self, context: StepContext) -> list[Batch]:
        episodes = self.stored_episodes(context, 1) if self.config.from_store else self.teacher_episodes(context)
        return [Batch(episodes, [self.imitation()])]


@dataclass(frozen=True)
class DaggerConfig(StageConfig):
    """Cross-entropy on all episodes so far: the teacher's, then rounds driven by the best policy yet."""

    steps_per_round: int = 100  # updates between two collections
    episodes_per_round: int = 2000  # how many the policy runs in each
    teacher_episodes: int | None = None  # in round 0; None is the whole training split
    teacher_share: float = 0.5  # the chance that the teacher's action is executed, in round 1
    teacher_share_decay: float = 0.5  # each later round multiplies it by this; 1 keeps it constant
    store_limit_gb: float = 20.0  # a run that would store more is refused; nothing is ever dropped
    _: KW_ONLY
    # A run in the same world. Episodes of round 0 that its store has are copied from there, and not collected.
    teacher_run: str | None = None
    own_share: float | None = None  # of a batch that is drawn from the policy's rounds; None draws all episodes alike
    greedy: bool = False  # the policy takes its best actions, as it does when it is scored
    # End an episode after so many actions in a row that are not the teacher's. Far astray, no word explains a label.
    patience: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps_per_round=self.steps_per_round, episodes_per_round=self.episodes_per_round)
        require_at_least(1, teacher_episodes=self.teacher_episodes, patience=self.patience)
        require_between(0, 1, own_share=self.own_share or 0)
        require_between(0, 1, teacher_share=self.teacher_share, teacher_share_decay=self.teacher_share_decay)

    @property
    def rounds(self) -> int:
        return -(-self.steps // self.steps_per_round)

    @property
    def behaviours(self) -> list[Behaviour]:
        shares = (self.teacher_share * self.teacher_share_decay**number for number in range(self.rounds))
        return [Behaviour(share, self.greedy, patience=self.patience) for share in shares]

    @property
    def uses_store(self) -> bool:
        return True

    def anchored(self) -> StageConfig:
        return StageConfig.anchored(replace(self, teacher_run=self.teacher_run and absolute(self.teacher_run)))

    def build(self, setup: StageSetup) -> Stage:
        planned = setup.rounds.plan(setup.splits.training[0], self.episodes_per_round, self.behaviours)
        return Dagger(self, setup, range(planned - self.rounds + 1, planned + 1))


class Dagger(Stage):
    """Each new round is collected just before its first step. A second such stage adds its rounds to the first's."""

    def __init__(self, config: DaggerConfig, setup: StageSetup, stored_rounds: Sequence[int]) -> None:
        """`stored_rounds` says how many of the store's each of its own rounds draws from."""
        super().__init__(config, setup)
        self._stored_rounds = stored_rounds

    def batches(self, context: StepContext) -> list[Batch]:
        rounds = self._stored_rounds[context.step // self.config.steps_per_round]
        return [Batch(self.stored_episodes(context, rounds, self.config.own_share), [self.imitation()])]

    def validates_after(self, steps: int) -> bool:
        return steps % self.config.steps_per_round == 0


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
