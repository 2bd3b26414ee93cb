"""Training every seed of every variant with one call, which goes on from wherever an earlier one stopped."""

import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import torch

from gela_core.errors import InputError, require_at_least
from gela_core.files import absolute
from gela_core.run_files import LAST
from gela_envs import WorldOptions, find_task
from gela_envs.contracts.world import require_goals
from gela_envs.indoor.labels import Evidence
from gela_envs.scoring.results import not_flown
from gela_training.config.files import Variant, run_wide_settings
from gela_training.config.places import placeless, placeless_options, with_absolute_paths, without_paths
from gela_training.config.train import TrainConfig
from gela_training.data.world_content import is_on_running_simulator
from gela_training.engine.launch import launch
from gela_training.engine.replica import Replica
from gela_training.evaluation.own_world import own_split, own_world
from gela_training.experiments.plan import PLAN, folder_of, read_plan, require_distinct, runs_in, write_plan
from gela_training.experiments.side_by_side import Room, side_by_side
from gela_training.experiments.sources import score
from gela_training.runs.mirror import below, is_uri, local_copy
from gela_training.runs.run import RUNNING_SETTINGS, Run
from gela_training.stages.stage import STAGES

_ANEW = "Give the variant a new name, or choose another --out."


@dataclass(frozen=True)
class _Work:
    """One run of a sweep."""

    location: str
    config: TrainConfig
    scoring: dict[str, Any]
    stop_after: int | None
    command: str | None
    other_inputs: bool

    @property
    def trained(self) -> bool:
        run = Run(self.location)
        return run.finished and not _changed(run.read_config(), self.config)

    def __call__(self) -> str:
        """Returns what went wrong, if that need not stop the other runs."""
        try:
            if not self.trained:
                print(f"Run {self.location}", file=sys.stderr)
                resume = Run(self.location).exists
                launch(self.config, self.location, resume, self.stop_after, self.command, self.other_inputs)
            # Flights on a running simulator are not kept, so they wait for the table.
            if not self.scoring or is_on_running_simulator(_scored_in(self.config, self.scoring)) or not self.trained:
                return ""
            lost = not_flown(score(self.location, None, self.scoring).attempts)
        except (OSError, FloatingPointError) as error:
            return str(error)
        return f"{len(lost)} episodes of its evaluation could not be flown." if lost else ""


def sweep(
    variants: Sequence[Variant],
    out: str | Path,
    jobs: int | None = None,
    resume: bool = False,
    stop_after: int | None = None,
    command: str | None = None,
    other_inputs: bool = False,
) -> bool:
    """Train into `out`, and return whether every run is finished. A run that fails does not stop the others.

    `jobs` runs go at once; by default as many as there is room for. Runs that have begun keep their settings, unless
    `resume` allows what a single run's would. `stop_after` pauses each at so many updates. Their data,
    pretrained models, first weights and the user's code must not have changed either, unless `other_inputs`.
    """
    require_at_least(1, jobs=jobs)
    require_distinct(variants)
    out = Run(out).location
    variants = [_anchored(each) for each in variants]
    planned = read_plan(out)
    if not local_copy(out, PLAN):
        Run(out).require_unused("It is no sweep's folder. Choose another --out.")
    elif any(bool(each.name) != bool(variants[0].name) for each in planned.values()):
        kind = "without" if variants[0].name else "with"
        raise InputError(f"{out} is a sweep {kind} variants. Choose another --out.")
    work = [
        _Work(location, config, each.scoring, stop_after, command, other_inputs)
        for each in variants
        for location, config in runs_in(below(out, folder_of(each)), each).items()
    ]
    variants = [_with_earlier_seeds(each, out, planned) for each in variants]
    for variant in variants:
        _require_scorable(variant)
        runs = runs_in(below(out, folder_of(variant)), variant)
        begun = {location: config for location, config in runs.items() if Run(location).exists}
        for location, config in begun.items():
            _require_resumable(Run(location), config, resume)
        _require_same_inputs(begun, other_inputs)
    write_plan(out, variants)
    with closing(_outcomes(work, out, jobs)) as outcomes:
        faults = [f"{each.location}: {fault}" for each, fault in outcomes if fault]
    if faults:
        summary = f"{len(faults)} of {len(work)} runs failed. The same command tries them again."
        raise OSError("\n".join([summary, *faults]))
    return all(each.trained for each in work)


def _outcomes(work: list[_Work], out: str, jobs: int | None) -> Generator[tuple[_Work, str], None, None]:
    room = Room.needed_by([each.config for each in work], jobs)
    if room.at_once == 1 or len(work) == 1 or all(each.trained for each in work):
        yield from ((each, each()) for each in work)
        return
    named = {each.location.removeprefix(out).strip("/"): each for each in work}
    parts = [name for each in work for name in each.config.part_names]
    yield from ((named[name], fault) for name, fault in side_by_side(named, room, parts, anywhere=is_uri(out)))


def _anchored(variant: Variant) -> Variant:
    kind = find_task(variant.config.task).Options
    scoring = {name: kind.anchored(name, value) for name, value in variant.scoring.items()}
    if scoring.get("labels", "none") not in ("none", *get_args(Evidence)):
        scoring["labels"] = absolute(scoring["labels"])
    return replace(variant, config=with_absolute_paths(variant.config), scoring=scoring)


def _with_earlier_seeds(variant: Variant, out: str, planned: Mapping[str, Variant]) -> Variant:
    """Returns the variant with the seeds that it has begun too, so that more can be added without naming those."""
    folder = below(out, folder_of(variant))
    if folder not in planned:
        return variant
    begun = (config.seed for location, config in runs_in(folder, planned[folder]).items() if Run(location).exists)
    return replace(variant, seeds=tuple(sorted({*begun, *variant.run_seeds})))


def _require_resumable(run: Run, config: TrainConfig, resume: bool) -> None:
    """Refuses a changed variant, since a table would show the old run's scores under its name."""
    stored = run.read_config()
    if resume:
        run.require_resumable(config)
        done, _ = run.progress()
        for name, stage in config.active_stages.items():
            changed = without_paths(stage) != without_paths(stored.active_stages.get(name))
            if changed and done.get(name, 0) >= stage.steps:
                raise InputError(f"{run.location} has finished `{name}`, so a change to it would do nothing. {_ANEW}")
    elif changed := _changed(stored, config):
        more = "To change its stages' settings from here on, pass --resume."
        raise InputError(f"{run.location} was begun with another `{changed[0]}`. {_ANEW} {more}")


def _require_same_inputs(begun: Mapping[str, TrainConfig], other_inputs: bool) -> None:
    """Refuses to give one row the seeds of two models. A variant's seeds read the same, so one is opened for all."""
    if not begun:
        return
    location, config = next(iter(begun.items()))
    last = local_copy(location, LAST) or Run(location).last
    inputs = Replica(config, last, None, torch.device("cpu")).inputs
    for each in begun:
        inputs.require_as_in(Run(each), other_inputs, _ANEW, as_begun=True)


def _scored_in(config: TrainConfig, scoring: dict[str, Any]) -> WorldOptions:
    task = find_task(config.task)
    return task.options(**task.options_among({"split": own_split(config)} | own_world(config) | scoring))


def _require_scorable(variant: Variant) -> None:
    """Find a misspelt split or a wrong folder before the training, not after it."""
    if variant.scoring:
        world = _scored_in(variant.config, variant.scoring).for_scoring().listing()
        require_goals(world.labelled, world.source)
    labels = variant.scoring.get("labels", "")
    if Path(labels).is_absolute() and not Path(labels).is_dir():
        raise InputError(f"There is no folder {labels}, for `evaluate.labels`. Check the path.")


def _changed(stored: TrainConfig, config: TrainConfig) -> list[str]:
    """Returns the names of the settings that differ, besides those that only say where and how fast it is run."""
    old, new = deciding_settings(stored), deciding_settings(config)
    return [name for name in old | new if old.get(name) != new.get(name)]


def deciding_settings(config: TrainConfig) -> dict[str, Any]:
    """Returns the settings that a run's weights depend on, by name."""
    settings = {name: value for name, value in placeless(config).items() if name not in RUNNING_SETTINGS}
    settings |= placeless_options(config.world_options)
    settings["stages"] = [(name, STAGES.name_of(type(stage))) for name, stage in config.active_stages.items()]
    stages = run_wide_settings(config) | config.active_stages
    return settings | {name: without_paths(stage) for name, stage in stages.items()}
