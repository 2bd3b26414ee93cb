"""Which rows may stand under one heading: those on the same data, by the same rules, over the same episodes."""

from dataclasses import replace
from typing import Any

from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs import WorldOptions
from gela_envs.scoring.scores import mean_scores
from gela_training.data.world_content import own_option_names, unlisted_data
from gela_training.experiments.sources import Rows, ScoredAttempts, episode_ids_of, shared_episodes

# These change only what an agent is shown. The files that they name are no part of the episodes.
_SHOWN = ("wrappers", "shuffle_instructions", "object_features", "phrase_labels", "observation")


def require_alike(rows: Rows) -> None:
    """Refuses rows whose scores do not mean the same."""
    if cause := _unlikeness(rows):
        raise InputError(cause)


def alike_rows(rows: Rows) -> list[Rows]:
    """Divides rows into tables that can each have one heading."""
    tables: list[dict[str, Any]] = []
    for name, seeds in rows.items():
        table = next((each for each in tables if _fit_together(each | {name: seeds})), None)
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
    every = [each for seeds in rows.values() for each in seeds]
    shown = next((each for each in every if not each.is_file), every[0])
    usual = shown.world.options.task.options()
    return {name: value for name, value in _rules(shown).items() if value != getattr(usual, name)}


def _fit_together(rows: Rows) -> bool:
    share_episodes = bool(set.intersection(*map(set, episode_ids_of(rows).values())))
    return share_episodes and not _unlikeness(rows)


def _unlikeness(rows: Rows) -> str | None:
    """Returns what keeps the rows from sharing a heading, with a way out."""
    every = sorted(((name, each) for name, seeds in rows.items() for each in seeds), key=lambda row: row[1].is_file)
    (first_name, first), *others = every
    ours, rules = first.world.options, _rules(first)
    data = _data(ours) if others else None
    for name, other in others:
        theirs = other.world.options
        if _data(theirs) != data:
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
    limit, usual = getattr(options, "max_steps", None), getattr(options.task.options(), "max_steps", None)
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


def _data(options: WorldOptions) -> object:
    """Returns what tells a split's content from any other's."""
    usual = options.task.options()
    plain = options.whole().changed(**{name: getattr(usual, name, None) for name in _SHOWN}).for_scoring()
    files = plain.listing().files
    return options.task.name, list(map(file_digest, files)) or plain.split, unlisted_data(plain, bool(files))
