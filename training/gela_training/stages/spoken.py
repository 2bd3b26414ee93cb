"""DAgger on more instructions than people wrote."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from gela_agent.devices import using_threads
from gela_core.errors import require_between
from gela_core.files import write_json
from gela_core.run_files import SPOKEN
from gela_envs import Behaviour
from gela_training.data.collector import Collects
from gela_training.data.speaking import Follower, SpeakerConfig, require_speakable, speak
from gela_training.data.splits import Pool
from gela_training.stages.imitation import Dagger, DaggerConfig
from gela_training.stages.rounds import Best
from gela_training.stages.stage import Stage, StageSetup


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
        pool = setup.splits.training[0]
        require_speakable(pool.world.options)
        new_episodes = partial(_new_episodes, self.speaker, setup)
        real = round(self.real_share * self.episodes_per_round)
        setup.rounds.plan(pool, self.taught_episodes, [Behaviour(teacher_share=1.0)], new_episodes)
        stored_rounds = []
        for behaviour in self.behaviours:
            setup.rounds.plan(pool, real, [behaviour])
            stored_rounds.append(setup.rounds.plan(pool, self.episodes_per_round - real, [behaviour], new_episodes))
        return Dagger(self, setup, stored_rounds)


def _new_episodes(speaker: SpeakerConfig, setup: StageSetup, collectors: Collects, best: Best) -> Pool:
    """Returns the speaker's episodes. They are kept in the run's folder, so a resumed run reads them back."""
    pool = setup.splits.training[0]
    path = setup.rounds.beside_store(SPOKEN)
    if not path.exists():
        vectors = getattr(setup.policy.config, "word_vectors", None)
        follower = Follower(best()[0], pool.world.options, collectors)
        with using_threads(max(torch.get_num_threads(), setup.cores)):
            write_json(path, speak(pool, speaker, vectors, follower, setup.policy.device, setup.seed)[0])
    world = replace(pool.world.options.whole(), split=str(path)).listing()
    return Pool(world, np.arange(len(world.episode_ids)))
