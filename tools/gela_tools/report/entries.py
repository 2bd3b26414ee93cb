"""What a report is about: a run's or a result file's attempts at one split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gela_agent import Policy
from gela_envs import Task, World
from gela_envs.hub import BERT
from gela_envs.results import Attempt
from gela_envs.text import Vocabulary
from gela_envs.world import require_goals
from gela_tools.report.views import PlainView, view_of
from gela_training import PretrainConfig
from gela_training.evaluation.evaluate import Evaluation, open_policy
from gela_training.evaluation.own_world import config_of
from gela_training.experiments.sources import groups_of, is_result_file, read_result_file, score
from gela_training.runs.run import Run


@dataclass(frozen=True)
class Entry:
    name: str
    world: World
    attempts: list[Attempt]
    policy: Policy | None = None
    run: Run | None = None
    other_seeds: Sequence["Entry"] = ()  # which are scored with it, but not browsed
    evaluation_seed: int = 0

    @classmethod
    def evaluated(cls, name: str, result: Evaluation, policy: Policy | None = None, run: Run | None = None) -> "Entry":
        require_goals(result.world.labelled, result.world.source)
        return cls(name, result.world, list(map(Attempt.of, result.trajectories)), policy, run)

    @property
    def task(self) -> Task:
        return self.world.options.task

    @property
    def seeds(self) -> list["Entry"]:
        return [self, *self.other_seeds]

    @cached_property
    def by_id(self) -> dict[str, Attempt]:
        return {each.episode_id: each for each in self.attempts}

    @cached_property
    def outcomes(self) -> dict[str, str]:
        return {name: self.task.outcome(self.world, each) for name, each in self.by_id.items()}

    @cached_property
    def episode_ids(self) -> set[str]:
        """Those that every seed has."""
        return set(self.by_id).intersection(*(each.by_id for each in self.other_seeds))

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


def open_entries(sources: Sequence[str], task: str | None, split: str | None, device: str, **given: Any) -> list[Entry]:
    """One for each source, under names that tell them apart. A sweep gives one for each variant, with its seeds."""
    entries, asked = [], _without_none({**given, "split": split, "device": device})
    for group in groups_of(sources):
        settings = {**group.scoring, **asked}
        first, *others = group.members
        seeds = [_scored(member, task, settings) for member in others]
        entries.append(replace(_opened(first, task, settings), name=group.name, other_seeds=seeds))
        group.require_alike([(each.world, each.attempts) for each in entries[-1].seeds])
    return entries


def open_entry(source: str, task: str | None, split: str | None, device: str, **given: Any) -> Entry:
    """A result file is read. A run or a checkpoint is evaluated, in the run's own world unless `given` says otherwise.

    `given` are options such as `data`, for the sources whose tasks have them.
    """
    return _opened(source, task, _without_none({**given, "split": split, "device": device}))


def _opened(source: str, task: str | None, settings: dict[str, Any]) -> Entry:
    """With all that is needed to retrace its episodes."""
    if is_result_file(source):
        path, given = Path(source).expanduser(), {name: value for name, value in settings.items() if name != "split"}
        return Entry(path.name, *read_result_file(path, task, settings.get("split"), given, _for_retracing))
    entry, folder = _scored(source, task, settings), source
    if source.endswith(".safetensors"):
        folder = source.rpartition("/")[0] or "."
    policy, run = open_policy(source, settings["device"]), Run(folder) if config_of(source) else None
    return replace(entry, policy=policy, run=run, evaluation_seed=settings.get("seed", 0))


def _scored(source: str, task: str | None, settings: dict[str, Any]) -> Entry:
    found = score(source, task, settings)
    return Entry(Path(source).expanduser().absolute().name, found.world, found.attempts)


def _for_retracing(options: Any) -> Any:
    return view_of(options.task).file_options(options)


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
