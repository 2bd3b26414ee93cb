"""Comparing rows: which are on the same data, rules and episodes, and the paired difference of two that are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs import WorldOptions
from gela_envs.scoring.scores import mean_scores
from gela_training.data.world_content import own_option_names, unlisted_data
from gela_training.experiments.intervals import Estimate, difference
from gela_training.experiments.sources import (
    Rows,
    ScoredAttempts,
    episode_ids_of,
    every_seed,
    groups_of,
    score_array,
    scored_rows,
    shared_episodes,
)

# These change only what an agent is shown. The files that they name are no part of the episodes.
_SHOWN = ("wrappers", "shuffle_instructions", "object_features", "phrase_labels", "observation")


def require_alike(rows: Rows) -> None:
    """Refuses rows whose scores do not mean the same."""
    cause = _unlikeness(rows, cache(_data))
    if cause:
        raise InputError(cause)


def alike_rows(rows: Rows) -> list[Rows]:
    """Divides rows into tables that can each have one heading."""
    tables: list[dict[str, Any]] = []
    data_of = cache(_data)

    def fit_together(together: Rows) -> bool:
        shared = set.intersection(*map(set, episode_ids_of(together).values()))
        return bool(shared) and not _unlikeness(together, data_of)

    for name, seeds in rows.items():
        table = next((each for each in tables if fit_together(each | {name: seeds})), None)
        if table is None:
            tables.append({name: seeds})
        else:
            table[name] = seeds
    return list(tables)


def on_shared_episodes(rows: Rows) -> Rows:
    """Returns the rows with only the episodes that all have. One that loses some loses its analysis too."""
    shared = set(shared_episodes(episode_ids_of(rows)))

    def narrowed(scored: ScoredAttempts) -> ScoredAttempts:
        kept = [each for each in scored.attempts if each.episode_id in shared]
        if len(kept) == len(scored.attempts):
            return scored
        return replace(scored, attempts=kept, means=mean_scores([each.metrics for each in kept]))

    return {name: list(map(narrowed, seeds)) for name, seeds in rows.items()}


def unusual_rules(rows: Rows) -> dict[str, Any]:
    """Returns the rules of alike rows that are not their task's usual ones."""
    every = every_seed(rows)
    shown = next((each for each in every if not each.is_file), every[0])
    usual = shown.world.options.task.options()
    return {name: value for name, value in _rules(shown).items() if value != getattr(usual, name)}


def _unlikeness(rows: Rows, data_of: Callable[[WorldOptions], object]) -> str | None:
    """Returns what keeps the rows from sharing a heading, with a way out. `data_of` is `_data`, with a cache."""
    every = [(name, each) for name, seeds in rows.items() for each in seeds]
    every.sort(key=lambda row: row[1].is_file)
    (first_name, first), *others = every
    ours, rules = first.world.options, _rules(first)
    for name, other in others:
        theirs = other.world.options
        if data_of(_plain(theirs)) != data_of(_plain(ours)):
            return (
                f"{first_name} and {name} are not on the same data: they have {ours.description} and "
                f"{theirs.description}, whose content differs. Give --data and --split, or name each by itself."
            )
        for rule, value in _rules(other).items():
            if value != rules[rule]:
                way_out = f"Give one for all, with --task {ours.task.name} --{rule.replace('_', '-')}."
                if other.is_file:
                    way_out += " A result file keeps the limit that it was run with: give that, or evaluate it again."
                return f"{first_name} is scored with {rule}={rules[rule]}, but {name} with {value}. {way_out}"
    return _overrun(every, ours)


def _overrun(every: list[tuple[str, ScoredAttempts]], options: WorldOptions) -> str | None:
    """A file may not tell its step limit, but a route may show that it had more steps than are given."""
    limit = getattr(options, "max_steps", None)
    usual = getattr(options.task.options(), "max_steps", None)
    if limit is None or usual is None or limit >= usual:
        return None
    for name, scored in every:
        if scored.is_file and any(len(each.route) > limit + 1 for each in scored.attempts):
            return (
                f"{name} has routes of more than the {limit} steps that are allowed here. Give all the usual limit, "
                f"with --task {options.task.name} --max-steps {usual}."
            )
    return None


def _rules(scored: ScoredAttempts) -> dict[str, Any]:
    """Returns the options that change what its scores mean. Of a user's task, any of its own may."""
    options = scored.world.options
    names = [*options.scoring_rules, "collisions", "start_push_m"]
    if not options.SCORING:
        names += sorted(own_option_names(options) - {*options.TRAINING, *options.PATHS})
    if scored.is_file and options.SCORING:
        names = [name for name in names if name in ("max_steps", *options.SCORING)]
    return {name: getattr(options, name) for name in names if options.task.has(name)}


def _plain(options: WorldOptions) -> WorldOptions:
    """Returns the options of the whole split, without those that change only what an agent is shown."""
    usual = options.task.options()
    return options.whole().changed(**{name: getattr(usual, name, None) for name in _SHOWN}).for_scoring()


def _data(plain: WorldOptions) -> object:
    """Returns what tells a split's content from any other's. It reads the whole split."""
    files = plain.listing().files
    return plain.task.name, list(map(file_digest, files)) or plain.split, unlisted_data(plain, bool(files))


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
    every = every_seed(sides)
    ids = shared_episodes(episode_ids_of(sides))
    world = every[0].world
    paths = world.options.task.paths(world, ids)
    if len(set(paths)) < 2:
        raise InputError(f"{' and '.join(sides)} share only one path, which gives no interval. Evaluate more.")
    metrics = [name for name in every[0].attempts[0].metrics if all(name in each.attempts[0].metrics for each in every)]
    first, second = (score_array([each.attempts for each in side], ids, metrics) for side in sides.values())
    means = [values.mean(axis=(0, 1)) for values in (first, second)]
    return Comparison(sides, ids, len(set(paths)), metrics, means, difference(first, second, paths))
