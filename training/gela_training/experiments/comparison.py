"""The paired difference between two agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gela_core import InputError
from gela_core.settings import without_none
from gela_training.evaluation.own_world import remembered
from gela_training.experiments.intervals import Estimate, difference
from gela_training.experiments.sources import Group, Scored, groups_of, is_result_file, score_array, shared_episodes


@dataclass(frozen=True)
class Comparison:
    sides: dict[str, list[Scored]]  # A's seeds and B's, by name
    episode_ids: list[str]  # that all of them have
    paths: int
    metrics: list[str]
    means: list[np.ndarray]  # A's and B's, on those episodes
    estimate: Estimate  # of B minus A


def compare(a: str, b: str, task: str | None, split: str | None, given: Mapping[str, Any]) -> Comparison:
    """What is not given, a run lends a result file its task and data, and a file lends a run its split."""
    groups = groups_of([a, b])
    if len(groups) != 2 or groups[0].source == groups[1].source:
        names = ", ".join(group.name for group in groups)
        raise InputError(f"A comparison is of two, and these are: {names}. Name two variants' own folders.")
    sides = _scored(groups, task, split, given)
    every = [each for side in sides.values() for each in side]
    ids = shared_episodes({name: [one.episode_id for one in side[0].attempts] for name, side in sides.items()})
    require_same_episodes(every, ids, " and ".join(sides))
    world = every[0].world
    if len(set(paths := world.options.task.paths(world, ids))) < 2:
        raise InputError(f"{' and '.join(sides)} share only one path, which gives no interval. Evaluate more.")
    metrics = [name for name in every[0].attempts[0].metrics if all(name in each.attempts[0].metrics for each in every)]
    first, second = (score_array([each.attempts for each in side], ids, metrics) for side in sides.values())
    means = [values.mean(axis=(0, 1)) for values in (first, second)]
    return Comparison(sides, ids, len(set(paths)), metrics, means, difference(first, second, paths))


def _scored(
    groups: Sequence[Group], task: str | None, split: str | None, given: Mapping[str, Any]
) -> dict[str, list[Scored]]:
    files, runs = ([each for each in groups if is_result_file(each.members[0]) == kind] for kind in (True, False))
    found = {}
    if files:
        own_task, own = remembered(runs[0].members[0]) if runs else (None, {})
        lent = own | without_none(given)
        found = {each.name: each.scored(task or own_task, split, lent) for each in files}
        split = split or found[files[0].name][0].world.options.split
    found |= {each.name: each.scored(task, split, given) for each in runs}
    return {each.name: found[each.name] for each in groups}


def require_same_episodes(every: Sequence[Scored], ids: Sequence[str], names: str) -> None:
    """Datasets reuse each other's ids."""
    worlds = [each.world for each in every]
    places = {(each.options.task.name, *(str(each.episode_scenes[each.find(name)]) for name in ids)) for each in worlds}
    if len(places) > 1:
        raise InputError(f"{names} share no episode, only ids: their tasks or data differ. Give --task and --data.")
