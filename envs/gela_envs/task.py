"""What a task must offer, and the baselines that suit any. Shared code asks a task, and never compares its name."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import MISSING, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from gela_core.errors import InputError, require_choice
from gela_core.registry import Registry, instance_or_subclass
from gela_core.settings import without_none
from gela_envs.contracts.landmarks import LabelRequest, Landmarks
from gela_envs.contracts.rollout import Agent
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import STOP, Arrays, Ending, World
from gela_envs.language.vocabulary import NO_WORDS, Vocabulary
from gela_envs.options import WorldOptions
from gela_envs.scoring.outcomes import NOT_FLOWN, OTHER, SUCCESS
from gela_envs.scoring.results import Attempt, replay_actions, require_whole_split, write_actions
from gela_envs.scoring.scores import Metric, find_metric
from gela_envs.splits.split import text_counts

Baseline = Callable[[Any], Agent | None]  # from the options; None is the teacher
Rows = Mapping[str, Mapping[str, float]]  # each method's figures


class Sizes(NamedTuple):
    """The sizes of the observations that a policy reads. Rows are a table's, if that is read by row number."""

    vocabulary: int
    tokens: int
    actions: int
    objects: int = 0  # how many of the actions name an object
    feature_width: int = 0
    feature_rows: int = 0
    object_width: int = 0
    frames: tuple[int, int] | None = None  # pixels, of colour and of depth
    signs: bool = False


class Task:
    """A kind of episode, and how it is judged. A subclass writes `open`, and lists its `metrics` if they are new."""

    Options: ClassVar[type[WorldOptions]] = WorldOptions  # the dataclass of its options
    defaults: ClassVar[Mapping[str, Any]] = {}  # of options, where they differ from the class's
    metrics: Sequence[Metric] = ()  # those that the field's usual names do not cover
    headline = "sr"  # the metric to quote
    success_metrics: Sequence[str] = ("sr",)  # the first that a split has tells whether an episode succeeded
    success_radius_m = 0.0  # round the goal, if ending within one is what succeeds; a report draws it
    embodiment: str | None = None  # tasks with the same one take each other's policies
    built_in_scenes = "scenes"  # what they are called
    keeps_text_end = False  # of an instruction that is too long; else its start is kept
    tokenizer: str | None = None  # whose ids a world gives if it has no `vocabulary`
    causes: ClassVar[Mapping[str, str]] = {"out of steps": "It reached the step limit.", OTHER: "It ended elsewhere."}
    published: ClassVar[Mapping[str, Rows]] = {}  # by split, as printed: in metres or percent
    result_keys: Sequence[str] = ()  # a result file whose records have one of these is this task's

    @cached_property
    def name(self) -> str:
        """The name of a built-in task, or else "my.module:NAME"."""
        return TASKS.name_of(self)

    @property
    def title(self) -> str:
        return self.name.partition(":")[2] or self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_task, (self.name,)

    # Worlds

    def open(self, options: Any, agents: int, rank: int) -> World:
        """Returns a world with a slot for each of `agents`. Callers use `options.open`, which adds the wrappers."""
        raise InputError(f"The task {self.name} cannot open a world. Write its `open`.")

    def options(self, **settings: Any) -> Any:
        """Returns its `Options`. A setting of None is left at its default, and one that it lacks is an error."""
        given = without_none(settings)
        for name in given:
            if not self.has(name):
                raise InputError(f"The task {self.name} has no setting `{name}`. Leave it out.")
        for option in fields(self.Options):
            has_default = option.default is not MISSING or option.default_factory is not MISSING
            if self.has(option.name) and not has_default and option.name not in self.defaults:
                raise InputError(f"The option `{option.name}` of the task {self.name} has no default. Give it one.")
        return self.Options(task=self, **{**self.defaults, **given})

    def has(self, option: str) -> bool:
        return option in self.Options.names()

    def options_among(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those of the settings that are options of this task."""
        return {name: value for name, value in settings.items() if self.has(name)}

    def splits(self, data: Path | None) -> list[str]:
        """Returns the names of the splits in a data folder, or with None in the built-in world."""
        return ["train", "val_seen", "val_unseen"]

    def corpus_vocabulary(self, options: Any) -> Vocabulary:
        """Returns a vocabulary of a split's own words."""
        return Vocabulary.from_corpus(self.texts(options))

    def observation_space(self, sizes: Sizes) -> spaces.Dict:
        """Returns the space that a policy server accepts. A server has no data to open a world with."""
        return self.options().changed(max_tokens=sizes.tokens).listing().observation_space

    def require_policy_of(self, name: str) -> None:
        """Refuse a policy that was made for the task of that name, if it observes and acts otherwise."""
        other = find_task(name)
        if other is not self and (not self.embodiment or self.embodiment != other.embodiment):
            raise InputError(f"The policy was made for the task {name}, so it cannot do {self.name}. Choose another.")

    def landmarks(self, world: Any, request: LabelRequest) -> Landmarks | None:
        """Returns a split's grounding labels, or None if the task has none."""
        return None

    # Judging

    def metric(self, name: str) -> Metric:
        return find_metric(name, self.metrics)

    def baselines(self) -> dict[str, Baseline]:
        """Returns the agents that have learnt nothing, by name."""
        return {"random": lambda _: UniformMoves(), "stop": lambda _: Stop(), "teacher": lambda _: None}

    def baseline(self, name: str, options: Any) -> Agent | None:
        require_choice(f"baseline of {self.name}:", name, self.baselines())
        return self.baselines()[name](options)

    def report_baselines(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """Returns the baselines that a report shows: by each row's title, its baseline's name and its settings."""
        return {"random": ("random", {}), "teacher": ("teacher", {})}

    def result_id(self, episode_id: str) -> str:
        """Returns the name that the task's result files give an episode."""
        return episode_id

    def write_results(self, path: Path, options: Any, trajectories: Iterable[Trajectory]) -> None:
        """Write a result file, which by default has each episode's actions."""
        write_actions(path, trajectories)

    def read_results(self, path: Path, options: Any, partial: bool = False) -> list[Attempt]:
        """Score a result file. Unless `partial`, it must cover the whole split. With no goals, it is only checked."""
        with closing(options.open()) as world:
            return replay_actions(path, world, partial)

    def score_file(self, path: Path, options: Any, partial: bool = False) -> list[Attempt]:
        """Scores a result file on a split or on a subset of it. Episodes outside the subset are passed over."""
        if options.whole() == options:
            return self.read_results(path, options, partial)
        wanted = options.for_scoring().listing().episode_ids
        found = {each.episode_id: each for each in self.read_results(path, options.whole(), partial=True)}
        attempts = {name: found[name] for name in wanted if name in found}
        if not attempts:
            raise InputError(f"{path} has no episode of that subset of {options.whole().split}. Choose another.")
        require_whole_split(path, attempts, wanted, partial)
        return list(attempts.values())

    def paths(self, world: Any, episode_ids: Iterable[str]) -> list[Hashable]:
        """Returns a key for each episode. Instructions of one path share it, as their scores are not independent."""
        routes = world.episode_routes
        return [name if routes is None else routes.item(world.find(name)) for name in episode_ids]

    def outcome(self, world: Any, attempt: Attempt) -> str:
        """Returns `SUCCESS`, `NOT_FLOWN`, or one of `causes`."""
        successes = [attempt.metrics[name] for name in self.success_metrics if name in attempt.metrics]
        if successes and successes[0]:
            return SUCCESS
        return NOT_FLOWN if attempt.ending == Ending.FAULT else self.cause(world, attempt)

    def cause(self, world: Any, attempt: Attempt) -> str:
        """Returns the one of `causes` for which an episode failed."""
        return "out of steps" if attempt.ending == Ending.OUT_OF_STEPS else OTHER

    def published_scores(self, split: str, data: str | Path | None) -> Rows:
        """Returns each method's published scores, with rates as fractions. Built-in worlds have none."""
        return {
            method: {name: value / self.metric(name).scale for name, value in row.items()}
            for method, row in (self.published.get(split, {}) if data else {}).items()
        }

    # Looking at the data

    def validate(self, options: Any, labels: Path | None = None) -> World:
        """Check every record of a split, and return its closed world. `labels` is a folder of grounding labels."""
        return options.changed(tokenizer=NO_WORDS).listing()

    def texts(self, options: Any) -> Sequence[str]:
        return options.for_baseline().listing().episode_texts or ()

    def summarise(self, options: Any, labels: Path | None = None) -> dict[str, Any]:
        """Returns a split's counts, such as those of its scenes and its instructions."""
        world = options.for_baseline().listing()
        counts = {"scenes": len(set(world.episode_scenes.tolist())), "instructions": len(world.episode_ids)}
        return counts | text_counts(world.episode_texts or ())


TASKS = Registry[Any](
    "task",
    {
        "r2r": "gela_envs.indoor.tasks.r2r:R2R",
        "cvdn": "gela_envs.indoor.tasks.cvdn:CVDN",
        "reverie": "gela_envs.indoor.tasks.reverie:REVERIE",
        "r4r": "gela_envs.indoor.tasks.r4r:R4R",
        "rxr": "gela_envs.indoor.tasks.rxr:RXR",
        "map2seq": "gela_envs.aerial.map2seq.task:MAP2SEQ",  # its result files also have the next one's keys
        "aerial": "gela_envs.aerial.task:AERIAL",
    },
    instance_or_subclass(Task),
    "Make it a subclass of gela_envs.Task, or an instance of one.",
)


def find_task(task: "str | Task | type[Task]") -> Task:
    """Returns the task with a name such as "r2r" or "my.module:NAME". A class that needs no arguments will do too."""
    found: Any = TASKS.find(task) if isinstance(task, str) else task
    return found if isinstance(found, Task) else _instance(TASKS.name_of(found), found)


def built_in_tasks() -> list[Task]:
    return [find_task(name) for name in TASKS.built_in]


@cache
def _instance(name: str, kind: Any) -> Task:
    task = kind()
    task.name = name
    return task


class Stop:
    """Stops at once."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        logits = np.full(observation["action_mask"].shape, -np.inf)
        logits[:, STOP] = 0
        return logits, memories


class UniformMoves:
    """Takes any action that is allowed, each as often."""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        return np.where(observation["action_mask"] == 1, 0.0, -np.inf), memories
