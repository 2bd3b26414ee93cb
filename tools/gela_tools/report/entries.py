"""What a report is about: a run's or a result file's attempts at one split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gela_agent import Policy
from gela_envs import Attempt, Task, World
from gela_envs.contracts.world import require_goals
from gela_envs.language.hub import BERT
from gela_envs.language.vocabulary import Vocabulary
from gela_tools.report.chat import Chat, with_transcript
from gela_tools.report.views import PlainView, view_of
from gela_training import Evaluation, PretrainConfig
from gela_training.evaluation.own_world import taking_any_inputs
from gela_training.experiments.likeness import require_alike
from gela_training.experiments.sources import (
    ScoredAttempts,
    groups_of,
    is_result_file,
    marked,
    other_inputs_of,
    read_result_file,
    score,
)
from gela_training.runs.checkpoints import run_of, unchecked_policy
from gela_training.runs.run import Run


@dataclass(frozen=True)
class Entry:
    name: str
    world: World
    attempts: list[Attempt]
    policy: Policy | None = None
    run: Run | None = None
    other_seeds: Sequence["Entry"] = ()  # of the same episodes; they are scored with it, but not browsed
    evaluation_seed: int = 0
    chat: Chat | None = None

    @classmethod
    def evaluated(cls, name: str, result: Evaluation, policy: Policy | None = None, run: Run | None = None) -> "Entry":
        require_goals(result.world.labelled, result.world.source)
        return cls(name, result.world, list(map(Attempt.of, result.trajectories)), policy, run)

    @property
    def task(self) -> Task:
        return self.world.options.task

    @property
    def place(self) -> tuple[str, str, str]:
        """The task, the split and the data's folder. Entries that share them share a tab."""
        options = self.world.options
        return self.task.name, options.whole().split, str(options.data and Path(options.data).expanduser().resolve())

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
    def view(self) -> PlainView:
        return view_of(self.task)(self.world)

    @cached_property
    def pretraining(self) -> PretrainConfig:
        """Returns the run's pre-training settings, or else those of GELA's released code: a checkpoint has none."""
        if self.run is None:
            return PretrainConfig(box_frame="world")
        config = self.run.read_config()
        stages = (each for each in reversed(config.active_stages.values()) if isinstance(each, PretrainConfig))
        return next(stages, config.pretrain)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.world.vocabulary or Vocabulary.load(BERT)


def open_entries(sources: Sequence[str], task: str | None, split: str | None, device: str, **given: Any) -> list[Entry]:
    """One for each source, under names that tell them apart. A sweep gives one for each variant, with its seeds.

    A result file is read. A run or a checkpoint is evaluated, in the run's own world unless `given` says otherwise.
    `given` are options such as `data`, for the sources whose tasks have them.
    """
    entries, tabs = [], defaultdict[object, dict[str, list[ScoredAttempts]]](dict)
    for group in groups_of(sources):
        settings = group.settings(split, {**given, "device": device})
        first, *others = group.members
        entry, scored = _opened(group.name, first, task, settings)
        seeds = [scored, *(score(member, task, settings) for member in others)]
        group.require_alike([(each.world, each.attempts) for each in seeds])
        name = marked(group.name, other_inputs_of(seeds))
        other_seeds = [Entry(name, each.world, each.attempts) for each in seeds[1:]]
        entries.append(replace(entry, name=name, other_seeds=other_seeds))
        tabs[entry.place][name] = seeds
    for rows in tabs.values():
        require_alike(rows)
    return entries


def _opened(name: str, source: str, task: str | None, settings: dict[str, Any]) -> tuple[Entry, ScoredAttempts]:
    """Opens a source as an entry, which has all that is needed to retrace its episodes."""
    if is_result_file(source):
        given = dict(settings)
        split = given.pop("split", None)
        path = Path(source).expanduser()
        read = read_result_file(path, task, split, given, lambda options: view_of(options.task).file_options(options))
        world, attempts, chat = with_transcript(path, *read)
        return Entry(name, world, attempts, chat=chat), ScoredAttempts.of_file(path, world, attempts)
    scored = score(source, task, settings)
    policy = taking_any_inputs(unchecked_policy(source, settings["device"]))  # scoring it has checked them
    seed = settings.get("seed", 0)
    return Entry(name, scored.world, scored.attempts, policy, run_of(source), evaluation_seed=seed), scored
