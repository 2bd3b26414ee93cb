"""What can be compared or put in a table: a result file, a run, or the seeds of a sweep's variant."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gela_agent.checkpoint import is_checkpoint
from gela_core import InputError
from gela_core.files import absolute
from gela_core.settings import without_none
from gela_envs import Attempt, World, WorldOptions, find_task
from gela_envs.contracts import transcripts
from gela_envs.contracts.world import require_goals
from gela_envs.scoring.results import first_record
from gela_envs.scoring.scores import mean_scores
from gela_envs.task import built_in_tasks
from gela_training.config.files import Variant
from gela_training.config.places import moved_along
from gela_training.data.world_content import is_on_running_simulator
from gela_training.evaluation import conditions
from gela_training.evaluation.evaluate import evaluate
from gela_training.evaluation.own_world import config_of, own_split, remembered
from gela_training.experiments.plan import PLAN, read_plan, runs_in
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run

_USUAL_SPLITS = ("val_unseen", "val_seen", "short_val_unseen", "short_val_seen", "train", "held_out")
_COMPANIONS = (transcripts.ENDING, conditions.ENDING)  # the endings of what is kept beside a result file
_ID_KEYS = ("episode_id", "inst_idx", "instr_id", "instruction_id")
_HOW_TO_RUN = ("analysis", "labels", "sample", "seed", "envs", "agents", "device", "other_inputs")  # of `evaluate`
# These change how an agent acts, and a result file holds what one has already done.
_NOT_FOR_FILES = ("shuffle_instructions", "blank_pixels", "wrappers", "collisions", "start_push_m")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredAttempts:
    """One file's or one run's attempts at a split."""

    world: World
    attempts: list[Attempt]
    means: dict[str, float]  # with the analysis's figures, if it was asked for
    is_file: bool = False
    other_inputs: tuple[str, ...] = ()  # as an `Evaluation` has them

    @classmethod
    def of_file(cls, path: Path, world: World, attempts: list[Attempt]) -> "ScoredAttempts":
        means = mean_scores([each.metrics for each in attempts])
        return cls(world, attempts, means, is_file=True, other_inputs=conditions.read_conditions(path).other_inputs)


Rows = Mapping[str, Sequence[ScoredAttempts]]  # each name's seeds


@dataclass(frozen=True)
class Group:
    """Runs or result files that differ only in their seeds."""

    name: str
    source: str  # the name of what it was found in, which a sweep's variants share
    members: list[str]
    scoring: Mapping[str, Any]  # what their sweep says of how to score them

    def settings(self, split: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the keywords of `evaluate`. One that is `given` as None stays as the run or its sweep has it."""
        return {**self.scoring, **without_none({**given, "split": split})}

    def scored(self, task: str | None, split: str | None, given: Mapping[str, Any]) -> list[ScoredAttempts]:
        seeds = [score(member, task, self.settings(split, given)) for member in self.members]
        self.require_alike([(each.world, each.attempts) for each in seeds])
        return seeds

    def require_alike(self, seeds: Sequence[tuple[World, list[Attempt]]]) -> None:
        """Refuses members with different episodes, since a folder may hold files that are no seeds of one thing."""
        kinds = []
        for member, (world, attempts) in zip(self.members, seeds, strict=True):
            kinds.append((world.options.task.name, world.options.split, {each.episode_id for each in attempts}))
            if kinds[-1] != kinds[0]:
                raise InputError(
                    f"{self.members[0]} and {member} have different episodes, so they are not seeds of one thing. "
                    "Name each file by itself."
                )


def groups_of(sources: Sequence[str]) -> list[Group]:
    """Returns a group for each run or file, for each variant of a sweep, and for each folder of result files."""
    # FOLDER/* brings a plan and a result's companions along, though they are no sources.
    named = [each for each in sources if Path(each).name != PLAN and not each.endswith(_COMPANIONS)]
    sources = named or [str(Path(each).parent) for each in sources]
    groups = []
    for source, name in zip(sources, distinct_names(sources), strict=True):
        variants = read_plan(source)
        if not variants:
            groups.append(Group(name, name, _result_files_in(source) or [source], {}))
        prefix = f"{name}/" if len(sources) > 1 else ""
        for place, variant in variants.items():
            label = name if place == source or not variant.name else prefix + variant.name
            runs = _finished_runs(place, variant)
            scoring = moved_along(variant.scoring, Run(runs[0]).folder) if runs else {}
            groups.append(Group(label, name, runs, scoring))
    if not any(group.members for group in groups):
        raise InputError(f"No run of {', '.join(sources)} has finished. Run its `gela train` command again.")
    return [group for group in groups if group.members]


def scored_rows(groups: Sequence[Group], task: str | None, split: str | None, given: Mapping[str, Any]) -> Rows:
    """Scores the groups. Unless given, a file takes its task, data and rules from a run, and a run a file's split."""
    files = [each for each in groups if is_result_file(each.members[0])]
    runs = [each for each in groups if each not in files]
    found = {}
    if files:
        own_task, own = remembered(runs[0].members[0]) if runs else (None, {})
        deciding = find_task(own_task or "r2r").Options.SCORING or own.keys() - {"shuffle_instructions"}
        lent = {name: own[name] for name in own if name in deciding} | without_none(given)
        found = {each.name: each.scored(task or own_task, split, lent) for each in files}
        split = split or found[files[0].name][0].world.options.split
    found |= {each.name: each.scored(task, split, given) for each in runs}
    return {marked(each.name, other_inputs_of(found[each.name])): found[each.name] for each in groups}


def every_seed(rows: Rows) -> list[ScoredAttempts]:
    return [each for seeds in rows.values() for each in seeds]


def episode_ids_of(rows: Rows) -> dict[str, list[str]]:
    """Returns each row's episode ids. All of a row's seeds have the same."""
    return {name: [one.episode_id for one in seeds[0].attempts] for name, seeds in rows.items()}


def other_inputs_of(seeds: Iterable[ScoredAttempts]) -> list[str]:
    return [role for each in seeds for role in each.other_inputs]


def marked(name: str, other_inputs: Iterable[str]) -> str:
    """Returns a row's name, which says so if the row was run on other inputs than it was trained with."""
    roles = sorted(set(other_inputs))
    return f"{name} (with other {' and '.join(roles)})" if roles else name


def is_result_file(source: str) -> bool:
    path = Path(source).expanduser()
    return not is_uri(source) and path.is_file() and not is_checkpoint(path)


def score(source: str, task: str | None, settings: Mapping[str, Any]) -> ScoredAttempts:
    """Reads a result file, or evaluates a run in its own world as `settings` change it. A journal saves repeats."""
    given = dict(settings)
    split = given.pop("split", None)
    how = {name: given.pop(name) for name in _HOW_TO_RUN if name in given}
    path = Path(source).expanduser()
    if is_result_file(source):
        return ScoredAttempts.of_file(path, *read_result_file(path, task, split, given))
    if not is_uri(source) and not path.exists():
        raise InputError(f"{source} is not a result file, a run or a sweep. Check the path.")
    run = Run(source)
    if not is_uri(source) and run.last.exists() and run.exists and not run.finished:
        _log.warning("%s has not finished training. Its best checkpoint so far is used.", source)
    chosen = find_task(task or remembered(source)[0])
    config = config_of(source)
    split = split or (own_split(config) if config else "val_unseen")
    with run.evaluations() as journal:
        policy = source if is_uri(source) else Path(source)  # which no baseline's name can hide
        result = evaluate(policy, chosen, split, journal=journal, **how, **chosen.options_among(given))
        if is_on_running_simulator(result.world.options) and not result.not_flown:
            result.discard_journal()  # tomorrow that address may show another world
    require_goals(result.world.labelled, result.world.source)
    attempts = list(map(Attempt.of, result.trajectories))
    return ScoredAttempts(result.world, attempts, result.metrics, other_inputs=result.other_inputs)


def read_result_file(
    path: Path, task: str | None, split: str | None, given: Mapping[str, Any], adapt: Callable[[Any], Any] | None = None
) -> tuple[World, list[Attempt]]:
    """Returns a result file's world and its scored attempts.

    By default the task is the one that the file's form tells, and the split the one with its first episode.
    `adapt` gives the options that the world is opened with.
    """
    record = first_record(path)
    telling = (each for each in built_in_tasks() if record.keys() & set(each.result_keys))
    chosen = find_task(task or next(telling, "r2r"))
    as_run = without_none({"max_steps": conditions.read_conditions(path).max_steps})
    options = chosen.options(**chosen.options_among({**given, **as_run}))
    _require_as_run(path, options)
    options = adapt(options) if adapt else options.for_scoring()
    first_id = next((str(record[key]) for key in _ID_KEYS if key in record), None)
    faults = []
    for name in [split] if split else _splits_with(first_id, options.whole().for_scoring()):
        try:
            world = options.changed(split=name).listing()
            require_goals(world.labelled, world.source)
            return world, chosen.score_file(path, world.options, partial=True)
        except InputError as fault:  # R4R's splits share their ids
            faults.append(fault)
    if faults:
        raise faults[0]
    where = options.data or f"the built-in {chosen.built_in_scenes}"
    advice = "Give --task and --split." if options.data else "Give --data, the folder of the real files."
    raise InputError(
        f"{path} begins with episode {first_id}, which no usual split of {chosen.name} has in {where}. {advice}"
    )


def distinct_names(sources: Sequence[str]) -> list[str]:
    """Returns the last part of each path, and as many before it as tell it from the others."""
    paths = [PurePosixPath(source if is_uri(source) else normpath(absolute(source))).parts for source in sources]

    def shortest(parts: tuple[str, ...]) -> str:
        others = [other for other in paths if other != parts]
        size = next((n for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others)), len(parts))
        return str(PurePosixPath(*parts[-size:]))

    return numbered(map(shortest, paths))


def numbered(names: Iterable[str]) -> list[str]:
    """Returns the names, with a number for each that comes again: "run (2)"."""
    found: list[str] = []
    for name in names:
        forms = (name, *(f"{name} ({2 + n})" for n in range(len(found))))
        found.append(next(each for each in forms if each not in found))
    return found


def shared_episodes(named: Mapping[str, Collection[str]]) -> list[str]:
    """Returns the ids that all have, sorted."""
    shared = set.intersection(*map(set, named.values()))
    if not shared:
        sizes = " and ".join(f"{name} ({len(ids):,} episodes)" for name, ids in named.items())
        raise InputError(f"{sizes} share no episode, so they cannot be compared. Evaluate them on the same ones.")
    return sorted(shared)


def score_array(seeds: Iterable[Iterable[Attempt]], ids: Sequence[str], metrics: Sequence[str]) -> np.ndarray:
    """Returns (seeds, episodes, metrics), as intervals take them. A metric that an attempt lacks is NaN."""
    by_id = ({each.episode_id: each.metrics for each in attempts} for attempts in seeds)
    return np.array([[[seed[episode].get(name, np.nan) for name in metrics] for episode in ids] for seed in by_id])


def _require_as_run(path: Path, options: WorldOptions) -> None:
    """Refuses options that cannot apply to a file. A task with no `SCORING` takes its actions again, so most can."""
    usual = options.task.options()
    for name in _NOT_FOR_FILES if options.SCORING else ("shuffle_instructions",):
        if options.task.has(name) and getattr(options, name) != getattr(usual, name):
            raise InputError(
                f"{path} holds episodes that have been run already, so `{name}` cannot apply to it. Leave that out. "
                "To set a run with it beside the file, write the run's results first, with `gela eval --out`."
            )


def _finished_runs(place: str, variant: Variant) -> list[str]:
    runs = list(runs_in(place, variant))
    finished = [run for run in runs if Run(run).finished]
    if len(finished) < len(runs):
        unfinished = len(runs) - len(finished)
        _log.warning("%s: %d of %d seeds have not finished, and are left out.", place, unfinished, len(runs))
    return finished


def _result_files_in(source: str) -> list[str]:
    if is_uri(source) or Run(source).exists or Run(source).best.exists():
        return []
    paths = sorted(Path(source).expanduser().glob("[!.]*.[jJ][sS][oO][nN]*"))
    return [str(path) for path in paths if path.is_file() and not path.name.endswith(_COMPANIONS)]


def _splits_with(episode_id: str | None, options: Any) -> Iterator[str]:
    for name in _USUAL_SPLITS:
        with suppress(InputError):
            ids = options.changed(split=name).listing().episode_ids
            if episode_id in map(options.task.result_id, ids) or episode_id in ids:
                yield name
