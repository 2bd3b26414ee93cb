"""What a round of DAgger would cost, from a few episodes."""

import time
from contextlib import closing
from typing import NamedTuple

from gela_envs import Behaviour
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Collector, require_some_flown
from gela_training.engine.initial_policy import initial_policy
from gela_training.engine.run_splits import open_splits


class Round(NamedTuple):
    episodes: int
    seconds: float  # for one actor
    gigabytes: float
    measured_episodes: int


def dagger_round(config: TrainConfig, budget_s: float) -> Round:
    """Timed as one actor would collect it, with the policy deciding at every step and the teacher's route flown.

    Simulators' starts are left out. A policy that strays makes longer episodes, up to the step limit.
    """
    splits = open_splits(config, None)
    policy, pool = initial_policy(config, splits, None, resuming=False), splits[""].training[0]
    first_scene = pool.episodes[pool.world.episode_scenes[pool.episodes] == pool.world.episode_scenes[pool.episodes[0]]]
    agents, steps, size, measured = config.agents or 2, 0, 0, 0
    job = pool.job(first_scene.tolist(), Behaviour(teacher_share=1.0), config.store_settings.collisions)
    with closing(Collector(agents)) as collector:
        list(require_some_flown(collector.collect(pool.job([first_scene[0]], job.behaviour, False), policy)))
        began = time.perf_counter()
        for trajectory in require_some_flown(collector.collect(job, policy)):
            steps, size, measured = steps + trajectory.decisions, size + len(trajectory.to_bytes()), measured + 1
            if (spent_s := time.perf_counter() - began) > budget_s and measured >= 2 * agents:
                break
    planned = config.store_settings.episodes_per_round
    scale = planned * pool.world.typical_steps / steps
    return Round(planned, spent_s * scale, size * scale / 1e9, measured)
