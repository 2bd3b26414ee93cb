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

# Whichever of these settings a stage has.
_BRIEF: dict[str, Any] = {"batch_size": 2, "validation_samples": 2, "episodes_per_round": 2}
_BRIEF |= {"teacher_episodes": 2, "teacher_run": None}  # another run's episodes are whole
_BRIEF |= {"taught_episodes": 2, "speaker": SpeakerConfig(paths=16, steps=50, least_ndtw=0)}
_BRIEF_STEPS = 12


class Round(NamedTuple):
    episodes: int
    seconds: float  # for one actor
    gigabytes: float
    measured_episodes: int


def dagger_round(config: TrainConfig, budget_s: float) -> Round:
    """Returns a round's cost to one actor, timed with the policy deciding at every step and the teacher's route flown.

    Simulators' starts are left out. A policy that strays makes longer episodes, up to the step limit.
    """
    splits = open_splits(config, None)
    policy = initial_policy(config, splits, None, resuming=False)
    pool = splits[""].training[0]
    scenes = pool.world.episode_scenes[pool.episodes]
    in_first_scene = pool.episodes[scenes == scenes[0]].tolist()
    agents = config.agents or 2
    job = pool.job(in_first_scene, Behaviour(teacher_share=1.0), config.store_settings.collisions)
    steps = size = measured = 0
    with closing(Collector(agents)) as collector:
        warm_up = pool.job(in_first_scene[:1], job.behaviour, False)
        list(require_some_flown(collector.collect(warm_up, policy)))
        began = time.perf_counter()
        for trajectory in require_some_flown(collector.collect(job, policy)):
            steps += trajectory.decisions
            size += len(trajectory.to_bytes())
            measured += 1
            spent_s = time.perf_counter() - began
            if spent_s > budget_s and measured >= 2 * agents:
                break
    planned = config.store_settings.episodes_per_round
    scale = planned * pool.world.typical_steps / steps
    return Round(planned, spent_s * scale, size * scale / 1e9, measured)


def rehearse(config: TrainConfig, folder: Path) -> Iterator[tuple[str, float]]:
    """Make one update of each stage on the starts of two episodes, stopping and resuming in between.

    Yields each stage's name and seconds.
    """
    stages = []
    for stage in config.stages:
        brief = {name: value for name, value in _BRIEF.items() if hasattr(stage, name)}
        stages.append(replace(stage, steps=min(stage.steps, 1), **brief))
    validation = replace(config.validation, episodes=1)
    config = replace(config, stages=tuple(stages), validation=validation, envs=0, agents=2)
    config = config.with_settings(max_steps=_BRIEF_STEPS)
    for done, name in enumerate(config.active_stages):
        began = time.perf_counter()
        train(config, folder, resume=done > 0, stop_after=done + 1)
        yield name, time.perf_counter() - began
