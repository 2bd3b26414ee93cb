"""DAgger on more instructions than people wrote."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gela_core.errors import require_between
from gela_core.files import write_json
from gela_training.data.collector import Collects
from gela_training.data.speaking import Follower, SpeakerConfig, require_speakable, speak
from gela_training.data.splits import Pool
from gela_training.stages.dagger import DaggerConfig
from gela_training.stages.objectives import Batch
from gela_training.stages.rounds import Best
from gela_training.stages.stage import Stage, StageSetup, StepContext


@dataclass(frozen=True)
class SpokenConfig(DaggerConfig):
    """DAgger that first has a speaker write new episodes. The best policy so far is its follower."""

    speaker: SpeakerConfig = SpeakerConfig()
    taught_episodes: int = 20_000  # of the new ones, that the teacher walks before the first round
    real_share: float = 0.3  # of each round's episodes; the rest are new ones

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, 1, real_share=self.real_share)
        require_between(0, 1e9, taught_episodes=self.taught_episodes)

    def build(self, setup: StageSetup) -> Stage:
        return Spoken(self, setup)


class Spoken(Stage):
    """The new episodes are kept in the run's folder, so a resumed run does not write them again."""

    def __init__(self, config: SpokenConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        self._real, rounds = setup.splits.training[0], setup.rounds
        require_speakable(self._real.world.options)
        real = round(config.real_share * config.episodes_per_round)
        rounds.plan(self._real, config.taught_episodes, (1.0,), self._spoken)
        self._rounds = []  # of the store, that each of its own draws from
        for share in config.teacher_shares:
            rounds.plan(self._real, real, (share,))
            rounds.plan(self._real, config.episodes_per_round - real, (share,), self._spoken)
            self._rounds.append(rounds.planned)

    def batches(self, context: StepContext) -> list[Batch]:
        rounds = self._rounds[context.step // self.config.steps_per_round]
        return [Batch(self.stored_episodes(context, rounds), [self.imitation()])]

    def validates_after(self, steps: int) -> bool:
        return steps % self.config.steps_per_round == 0

    def _spoken(self, collectors: Collects, best: Best) -> Pool:
        setup, options = self.setup, self._real.world.options
        if not (path := setup.rounds.beside_store("spoken.json")).exists():
            vectors, threads = getattr(setup.policy.config, "word_vectors", None), torch.get_num_threads()
            follower = Follower(best()[0], options, collectors)
            torch.set_num_threads(max(threads, setup.cores))
            try:
                write_json(
                    path, speak(self._real, self.config.speaker, vectors, follower, setup.policy.device, setup.seed)[0]
                )
            finally:
                torch.set_num_threads(threads)
        world = replace(options.whole(), split=str(path)).listing()
        return Pool(world, np.arange(len(world.episode_ids)))
