"""What a report is about: a run's or a result file's attempts at one split."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gela_agent import Policy
from gela_agent.checkpoint import is_checkpoint
from gela_core import InputError
from gela_envs import Task, World, find_task
from gela_envs.hub import BERT
from gela_envs.results import Attempt, first_record
from gela_envs.task import built_in_tasks
from gela_envs.text import Vocabulary
from gela_envs.world import require_goals
from gela_tools.report.views import PlainView, view_of
from gela_training import PretrainConfig
from gela_training.evaluation.evaluate import Evaluation, evaluate, open_policy, own_world
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run

_USUAL_SPLITS = ("val_unseen", "val_seen", "short_val_unseen", "short_val_seen", "train")
_ID_KEYS = ("episode_id", "inst_idx", "instr_id", "instruction_id")


@dataclass(frozen=True)
class Entry:
    name: str
    world: World
    attempts: list[Attempt]
    policy: Policy | None = None
    run: Run | None = None

    @classmethod
    def evaluated(cls, name: str, result: Evaluation, policy: Policy | None = None, run: Run | None = None) -> "Entry":
        require_goals(result.world.labelled, result.world.source)
        return cls(name, result.world, list(map(Attempt.of, result.trajectories)), policy, run)

    @property
    def task(self) -> Task:
        return self.world.options.task

    @cached_property
    def view(self) -> PlainView:
        return view_of(self.task)(self.world)

    @cached_property
    def pretraining(self) -> PretrainConfig:
        """A checkpoint does not say how its box head was taught. Without a run, assume the released code's way."""
        if self.run is None:
            return PretrainConfig(box_frame="world")
        config = self.run.read_config()
        stages = (each for each in reversed(config.active_stages.values()) if isinstance(each, PretrainConfig))
        return next(stages, config.pretrain)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.world.vocabulary or Vocabulary.load(BERT)


def open_entry(source: str, task: str | None, split: str | None, device: str, **given: Any) -> Entry:
    """A result file is read. A run or a checkpoint is evaluated, in the run's own world unless `given` says otherwise.

    `given` are options such as `data`, for the sources whose tasks have them.
    """
    path, given = Path(source).expanduser(), {name: value for name, value in given.items() if value is not None}
    if path.is_file() and not is_checkpoint(path):
        return _from_file(path, task, split, given)
    policy, run = open_policy(source, device), None if path.is_file() else Run(source)
    settings: dict[str, Any] = {}
    if run and (run.config.exists() or is_uri(source)):
        config = run.read_config()
        settings = {name: getattr(config, name) for name in ("data", "features", "simulator")} | own_world(config)
        split = split or ("short_val_unseen" if config.split.startswith("short_") else None)
    chosen = find_task(task or policy.interface.task)
    result = evaluate(policy, chosen, split or "val_unseen", **_known(chosen, settings | given))
    return Entry.evaluated(path.absolute().name, result, policy, run if settings else None)


def _from_file(path: Path, name: str | None, split: str | None, given: dict[str, Any]) -> Entry:
    """By default the task is the one that the file's form tells, and the split the one with its first episode."""
    record = first_record(path)
    telling = (each for each in built_in_tasks() if record.keys() & set(each.result_keys))
    task = find_task(name or next(telling, "r2r"))
    options = view_of(task).file_options(task.options(**_known(task, given)))
    first_id = next((str(record[key]) for key in _ID_KEYS if key in record), None)
    faults = []
    for world in [options.changed(split=split).listing()] if split else _worlds_with(first_id, options):
        try:
            return Entry(path.name, world, task.read_results(path, world.options, partial=True))
        except InputError as fault:  # R4R's splits share their ids
            faults.append(fault)
    if faults:
        raise faults[0]
    where = options.data or "the built-in world"
    raise InputError(
        f"{path} begins with episode {first_id}, which no usual split of {task.name} has in {where}. "
        "Give --task, --data and --split."
    )


def _worlds_with(episode_id: str | None, options: Any) -> Iterator[World]:
    for name in _USUAL_SPLITS:
        with suppress(InputError):
            world = options.changed(split=name).listing()
            if episode_id in map(options.task.result_id, world.episode_ids) or episode_id in world.episode_ids:
                yield world


def _known(task: Task, settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if task.has(name)}
