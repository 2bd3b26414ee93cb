"""DAgger: imitation where the policy itself goes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

from gela_core.errors import require_at_least, require_between
from gela_core.files import absolute
from gela_envs import Behaviour
from gela_training.stages.objectives import Batch
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext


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
    def teacher_shares(self) -> tuple[float, ...]:
        return tuple(self.teacher_share * self.teacher_share_decay**each for each in range(self.rounds))

    @property
    def behaviours(self) -> list[Behaviour]:
        return [Behaviour(share, self.greedy, patience=self.patience) for share in self.teacher_shares]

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
