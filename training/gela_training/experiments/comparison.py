"""The paired difference between two agents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gela_core import InputError
from gela_training.experiments.intervals import Estimate, difference
from gela_training.experiments.likeness import require_alike
from gela_training.experiments.sources import Rows, episode_ids_of, groups_of, score_array, scored_rows, shared_episodes


@dataclass(frozen=True)
class Comparison:
    sides: Rows  # A's seeds and B's, by name
    episode_ids: list[str]  # that all of them have
    paths: int
    metrics: list[str]
    means: list[np.ndarray]  # A's and B's, on those episodes
    estimate: Estimate  # of B minus A


def compare(a: str, b: str, task: str | None, split: str | None, given: Mapping[str, Any]) -> Comparison:
    """Compares two sources on the episodes that they share."""
    groups = groups_of([a, b])
    if len(groups) != 2 or groups[0].source == groups[1].source:
        names = ", ".join(group.name for group in groups)
        raise InputError(f"A comparison is of two, and these are: {names}. Name two variants' own folders.")
    sides = scored_rows(groups, task, split, given)
    require_alike(sides)
    every = [each for side in sides.values() for each in side]
    ids = shared_episodes(episode_ids_of(sides))
    world = every[0].world
    if len(set(paths := world.options.task.paths(world, ids))) < 2:
        raise InputError(f"{' and '.join(sides)} share only one path, which gives no interval. Evaluate more.")
    metrics = [name for name in every[0].attempts[0].metrics if all(name in each.attempts[0].metrics for each in every)]
    first, second = (score_array([each.attempts for each in side], ids, metrics) for side in sides.values())
    means = [values.mean(axis=(0, 1)) for values in (first, second)]
    return Comparison(sides, ids, len(set(paths)), metrics, means, difference(first, second, paths))
