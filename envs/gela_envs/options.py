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
from gela_envs.text import NO_WORDS, Truncation, Vocabulary
from gela_envs.world import World
from gela_envs.wrappers import WRAPPERS, ShuffledInstructions, Wrapper


@dataclass(frozen=True, kw_only=True)
class WorldOptions:
    """All that decides a world. `Task.options` makes one, and it can be sent to another process and opened there."""

    # The options that are paths, each with the words that it takes besides. Runs record them as absolute paths.
    PATHS: ClassVar[Mapping[str, tuple[str, ...]]] = {"data": ()}
    SCORING: ClassVar[tuple[str, ...]] = ()  # those that a result file's scores depend on, if not all
    TRAINING: ClassVar[tuple[str, ...]] = ()  # those that only vary training, and that a run's report leaves out

    task: Any = field(repr=False)
    data: str | Path | None = None  # the folder of the real files; None is the built-in world
    split: str = "train"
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
        """An option's value, made to mean the same from any folder."""
        if name not in cls.PATHS or value is None or value in cls.PATHS[name]:
            return value
        return absolute(value)

    @property
    def external_simulator(self) -> bool:
        """Whether steps wait for another process, so that few agents share a world and actors need not take turns."""
        return False

    def require_copies(self, count: int) -> None:
        """Refuse if so many worlds cannot be open at once."""

    def changed(self, **settings: Any) -> Self:
        """With those of the settings that the task has."""
        return replace(self, **{name: settings[name] for name in settings.keys() & self.names()})

    def for_baseline(self) -> Self:
        """For an agent that reads nothing, and so needs no features and no download."""
        return self.changed(tokenizer=NO_WORDS, features="none", mix_features=None)

    def for_teacher(self, world: World) -> Self:
        """For collecting the teacher's own episodes of a world."""
        return self

    def open(self, agents: int = 1, rank: int = 0) -> World:
        """`rank` numbers the worlds of a run on one machine, which take its GPUs in turn."""
        require_at_least(1, agents=agents)
        world = self.task.open(self, agents, rank)
        world.options, world.agents = self, agents
        for wrapper in (*[ShuffledInstructions] * self.shuffle_instructions, *self.wrappers):
            world = (WRAPPERS.find(wrapper) if isinstance(wrapper, str) else wrapper)(world)
            if len(world.episode_ids) != len(world.episode_scenes):
                raise InputError(f"{wrapper} changes which episodes there are. Build it on gela_envs.Subset.")
        return world

    def listing(self) -> World:
        """A closed world, which holds no simulator. It is good for its episodes and spaces."""
        world = self.open()
        world.close()
        return world


@dataclass(frozen=True, kw_only=True)
class TextOptions(WorldOptions):
    """Those of a task whose instructions go through a tokenizer."""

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
        """That of `tokenizer`, if one is given."""
        given = self.tokenizer
        return given if given is None or isinstance(given, Vocabulary) else Vocabulary.load(given)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if name in kind.names()}


def _as_declared(name: str, value: Any, hint: Any) -> Any:
    """A value may come from JSON, and must be fit to tell one world from another."""
    origin, kinds = get_origin(hint), get_args(hint)
    if origin is Literal:
        require_choice(name, value, kinds)
    if isinstance(value, dict):
        raise InputError(f"The option `{name}` cannot be a dict. Make it a tuple of pairs, or several options.")
    if isinstance(value, list | set):
        return tuple(sorted(value) if isinstance(value, set) else value)
    if origin is tuple and not isinstance(value, tuple):
        return (value,)
    kind = kinds[0] if kinds[1:] == (NoneType,) else hint
    if value is not None and isinstance(kind, type) and issubclass(kind, Enum | Path):
        return kind(value)
    return value


def _rebuilt(task: Any, settings: dict[str, Any]) -> WorldOptions:
    return task.Options(task=task, **settings)
