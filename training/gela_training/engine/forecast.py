"""A run in small: what a round of DAgger would cost, and whether each stage works."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gela_envs import Behaviour
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Collector, require_some_flown
from gela_training.data.speaking import SpeakerConfig
from gela_training.engine.initial_policy import initial_policy
from gela_training.engine.launch import train
from gela_training.engine.run_splits import open_splits
from gela_training.stages.stage import STAGES

# Whichever of these settings a stage has.
_BRIEF: dict[str, int | None] = {"steps": 1, "batch_size": 2, "validation_samples": 2, "episodes_per_round": 2}
_BRIEF |= {"teacher_episodes": 2, "teacher_run": None}  # another run's episodes are whole
_BRIEF_SPEAKING = {"taught_episodes": 2, "speaker": SpeakerConfig(paths=16, steps=50, least_ndtw=0)}
_BRIEF_STEPS = 12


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


def rehearse(config: TrainConfig, folder: Path) -> Iterator[tuple[str, float]]:
    """Make one update of each stage on the starts of two episodes, stopping and resuming in between.

    Yields each stage's name and seconds.
    """

    def brief(stage: Any) -> Any:
        settings = {name: value for name, value in (_BRIEF | _BRIEF_SPEAKING).items() if hasattr(stage, name)}
        return replace(stage, **settings | {"steps": min(stage.steps, 1)})

    stages: dict[str, Any] = {name: brief(getattr(config, name)) for name in STAGES.built_in}
    validation = replace(config.validation, episodes=1)
    config = replace(config, **stages, validation=validation, envs=0, agents=2, max_steps=_BRIEF_STEPS)
    for done, name in enumerate(config.active_stages):
        began = time.perf_counter()
        train(config, folder, resume=done > 0, stop_after=done + 1)
        yield name, time.perf_counter() - began
