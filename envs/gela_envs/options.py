"""A task's options. Each is declared once, here or in a subclass: it is an argument of the environment and a flag of
the commands, and its comment is the help.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Literal, Self, cast, get_args, get_origin, get_type_hints

from gela_core.errors import InputError, require_at_least, require_choice
from gela_core.files import absolute
from gela_envs.contracts.world import World, require_world
from gela_envs.language.vocabulary import NO_WORDS, Truncation, Vocabulary
from gela_envs.splits.subsets import chosen_ids, is_file, listed_ids, sample_apart, sample_size
from gela_envs.wrappers.base import WRAPPERS, ShuffledInstructions, Subset, Wrapper


@dataclass(frozen=True, kw_only=True)
class WorldOptions:
    """All that decides a world. `Task.options` makes one, and it can be sent to another process and opened there."""

    # The options that are paths, each with the words that it takes besides. Runs record them as absolute paths.
    PATHS: ClassVar[Mapping[str, tuple[str, ...]]] = {"data": (), "episode_ids": ()}
    SCORING: ClassVar[tuple[str, ...]] = ()  # those that a result file's scores depend on, if not all
    TRAINING: ClassVar[tuple[str, ...]] = ()  # those that only vary training, and that a run's report leaves out
    SELECTS: ClassVar[tuple[str, ...]] = ()  # "split" or "scenes", if `Task.open` itself keeps only that subset

    task: Any = field(repr=False)
    data: str | Path | None = None  # the folder of the real files; None is the built-in world
    split: str = "train"  # "val_unseen@200" is a fixed sample of 200 episodes
    scenes: tuple[str, ...] | None = None  # only the episodes in these; None is all
    # A file that lists the episodes to keep, one id on each line. Python may give the ids themselves.
    episode_ids: str | Path | tuple[str, ...] | None = None
    shuffle_instructions: bool = False  # give each episode another's words, to see how much they matter
    wrappers: tuple[str | Wrapper, ...] = ()  # changes to the world, each named my.module:NAME; the first is innermost

    def __post_init__(self) -> None:
        for name, hint in _hints(cast(Any, type(self))).items():
            object.__setattr__(self, name, _as_declared(name, getattr(self, name), hint))

    def __reduce__(self) -> tuple[Any, ...]:
        """By the task's name, so that another process imports a user's classes and holds no copies of them."""
        return _rebuilt, (self.task, {name: getattr(self, name) for name in self.names()})

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "task"]

    @classmethod
    def anchored(cls, name: str, value: Any) -> Any:
        """Returns an option's value, with a path made absolute so that it means the same from any folder."""
        if name == "split" and is_file(value):
            return absolute(value)
        words = {**WorldOptions.PATHS, **cls.PATHS}.get(name)
        is_path = words is not None and isinstance(value, str | Path) and value not in words
        return absolute(value) if is_path else value

    @property
    def description(self) -> str:
        """Which episodes these are, for a heading."""
        part = "a subset of " if self.scenes or self.episode_ids else ""
        where = self.data or f"the built-in {self.task.built_in_scenes}"
        return f"{part}{self.task.title} {self.split} in {where}"

    @property
    def scoring_rules(self) -> dict[str, Any]:
        """The options that change what a score means."""
        names = (name for name in ("max_steps", *self.SCORING) if name not in ("data", "split"))
        return {name: getattr(self, name) for name in names if name in self.names()}

    @property
    def external_simulator(self) -> bool:
        """Whether steps wait for another process, so that few agents share a world and actors need not take turns."""
        return False

    @property
    def has_one_scene(self) -> bool:
        """Whether all splits share a scene, so that what is unseen is a part of it."""
        return False

    @property
    def own_parts(self) -> tuple[str, ...]:
        """The names of a user's parts that the world is opened with, besides its task and its wrappers."""
        return ()

    def require_copies(self, count: int) -> None:
        """Refuse if so many worlds cannot be open at once."""

    def changed(self, **settings: Any) -> Self:
        """Returns a copy with those of the settings that the task has. The others are ignored."""
        return replace(self, **{name: settings[name] for name in settings.keys() & self.names()})

    def whole(self) -> Self:
        """Returns the options of the whole split, with no sample, scenes or list of episodes."""
        return replace(self, split=sample_apart(self.split)[0], scenes=None, episode_ids=None)

    def for_task(self) -> Self:
        """Returns the options that the task's own methods get, with only as much of the subset as it selects."""
        return replace(self.whole(), **{name: getattr(self, name) for name in self.SELECTS})

    def for_scoring(self) -> Self:
        """Returns options that are enough to list episodes that have been run already."""
        return self.for_baseline()

    def identity(self) -> dict[str, Any]:
        """Returns the options that episodes depend on, by name."""
        return {name: self.anchored(name, getattr(self, name)) for name in self.names()}

    def for_baseline(self) -> Self:
        """Returns options for an agent that reads nothing, and so needs no features and no download."""
        return self.changed(tokenizer=NO_WORDS, features="none", mix_features=None)

    def for_teacher(self, world: World) -> Self:
        """Returns the options with which the teacher's own episodes of a world are collected."""
        return self

    def open(self, agents: int = 1, rank: int = 0) -> World:
        """Returns the world, with its wrappers and with a slot for each of `agents`.

        `rank` numbers the worlds of a run on one machine, which take its GPUs in turn.
        """
        require_at_least(1, agents=agents)
        sample_size(self.split)  # a badly written sample is refused before any data is read
        task_options = self.for_task()
        world = self.task.open(task_options, agents, rank)
        require_world(world, f"What the task {type(self.task).__name__} opens")
        world.options = task_options
        world.agents = agents
        if task_options != self:
            world = Subset(world, self._kept_ids(world))
            world.options = self
        wrappers = (ShuffledInstructions, *self.wrappers) if self.shuffle_instructions else self.wrappers
        for wrapper in wrappers:
            wrap = WRAPPERS.find(wrapper) if isinstance(wrapper, str) else wrapper
            world = wrap(world)
            require_world(world, f"What the wrapper {wrapper} returns")
            if len(world.episode_ids) != len(world.episode_scenes):
                raise InputError(f"{wrapper} changes which episodes there are. Build it on gela_envs.Subset.")
        return world

    def _kept_ids(self, world: World) -> list[str]:
        """Returns the ids of the subset's episodes, in a world that has made only the task's own selection."""
        opened = world.options
        size = None if sample_size(opened.split) else sample_size(self.split)
        ids = chosen_ids(world, size, scenes=None if opened.scenes else self.scenes)
        if self.episode_ids is None:
            return ids
        whole = world if opened == opened.whole() else replace(opened.whole(), wrappers=()).for_scoring().listing()
        listed = listed_ids(self.episode_ids, whole)
        return [name for name in ids if name in listed]

    def listing(self) -> World:
        """Returns a closed world, which holds no simulator. Its episodes and spaces can still be read."""
        world = self.open()
        world.close()
        return world


@dataclass(frozen=True, kw_only=True)
class TextOptions(WorldOptions):
    """The options of a task whose instructions go through a tokenizer."""

    # A model's name, a vocab.txt or a tokenizer.json; in training, also "train" for the split's own words. None is
    # the task's usual one. A checkpoint that carries a vocabulary keeps it.
    tokenizer: str | Path | Vocabulary | None = None
    max_tokens: int = 60  # of an instruction
    truncation: Truncation = "keep_ends"  # "hamt" cuts [CLS] or [SEP] off long texts, as released checkpoints expect
    max_steps: int = 15  # decisions in an episode, STOP included

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, max_tokens=self.max_tokens)
        require_at_least(1, max_steps=self.max_steps)

    def named_vocabulary(self) -> Vocabulary | None:
        """Returns the vocabulary that `tokenizer` names, or None if none is given."""
        given = self.tokenizer
        return given if given is None or isinstance(given, Vocabulary) else Vocabulary.load(given)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if name in kind.names()}


def _as_declared(name: str, value: Any, hint: Any) -> Any:
    """Returns an option's value as its declared type. It may come from JSON, and must tell one world from another."""
    kinds = get_args(hint)
    if get_origin(hint) is Literal:
        require_choice(name, value, kinds)
    if isinstance(value, dict):
        raise InputError(f"The option `{name}` cannot be a dict. Make it a tuple of pairs, or several options.")
    if isinstance(value, list | set):
        return tuple(sorted(value) if isinstance(value, set) else value)
    kind = kinds[0] if kinds[1:] == (NoneType,) else hint
    if get_origin(kind) is tuple and not isinstance(value, tuple) and (value is not None or kind is hint):
        return (value,)
    if value is not None and isinstance(kind, type) and issubclass(kind, Enum | Path):
        return kind(value)
    return value


def _rebuilt(task: Any, settings: dict[str, Any]) -> WorldOptions:
    return task.Options(task=task, **settings)
