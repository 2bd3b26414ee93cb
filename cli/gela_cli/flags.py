"""Flags made from dataclasses, so that a setting is declared once, and offered only where it applies."""

import argparse
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import Field, InitVar, field, fields, is_dataclass, make_dataclass, replace
from functools import reduce
from operator import or_
from types import FunctionType
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin, get_type_hints

import tyro

from gela_core import InputError
from gela_core.settings import as_text
from gela_envs import Task, WorldOptions, find_task
from gela_envs.task import built_in_tasks

Shown = Callable[[str], bool]  # from a field's dotted name, such as "rl.steps"
MoreOptions = Annotated[Any, tyro.conf.Suppress]  # the parameter that `run_with_options` fills
# Outside training: the options that a checkpoint sets, and one that is for training alone.
NOT_OFFERED = {"observation", "max_tokens", "truncation", "max_candidates", "mix_features"}
SUBSETS = {"scenes", "episode_ids"}


def offered_in_words(task: Task) -> set[str]:
    """Returns the options that apply to a language model, which reads neither features nor token ids."""
    return {*task.Options.names()} - NOT_OFFERED - {"features", "object_features", "tokenizer"}


def as_flags(
    value: Any, shown: Shown, hints: Mapping[str, Any] = {}, defaults: Mapping[str, Any] = {}, prefix: str = ""
) -> type:
    """Returns a subclass of the value's dataclass for tyro to fill, whose defaults are the value's.

    It checks nothing, since the real class will. `hints` and `defaults` stand in for some fields' own.
    """
    kind = type(value)
    own_hints = get_type_hints(kind)
    made: list[Any] = [(name, ClassVar) for name, hint in own_hints.items() if isinstance(hint, InitVar)]  # no flags
    for each in fields(kind):
        default = defaults.get(each.name, getattr(value, each.name))
        if not shown(prefix + each.name):
            hint: Any = Annotated[type(default), tyro.conf.Suppress]  # with Any, tyro's cache takes 0 for False
        elif is_dataclass(own_hints[each.name]):
            hint = as_flags(default, shown, prefix=f"{prefix}{each.name}.")
            default = hint()
        else:
            hint = hints.get(each.name) or as_text(own_hints[each.name])
        made.append((each.name, hint, with_default(default)))
    namespace = {"__post_init__": lambda _: None, "__doc__": kind.__doc__}
    return with_help_of(kind, make_dataclass("", made, bases=(kind,), namespace=namespace, frozen=True, kw_only=True))


def with_help_of(original: type, made: type) -> type:
    """Point a generated dataclass at a written one's source, where tyro finds the comments that are the help."""
    made.__name__, made.__qualname__, made.__module__ = original.__name__, original.__qualname__, original.__module__
    if line := getattr(original, "__firstlineno__", None):  # from Python 3.13, and lost when the module is set
        made.__firstlineno__ = line  # type: ignore[attr-defined]
    return made


def with_default(value: Any) -> Any:
    return field(default_factory=lambda: value)


def unprefixed(kind: type) -> Any:
    return Annotated[kind, tyro.conf.arg(name="")]


def given(parsed: Any) -> dict[str, Any]:
    """Returns the fields of a filled `as_flags` class that differ from its defaults, or that it says were typed."""
    if parsed is None:
        return {}
    defaults = type(parsed)()
    typed = getattr(parsed, "_typed", ())
    values = {each.name: getattr(parsed, each.name) for each in fields(parsed)}
    return {name: value for name, value in values.items() if value != getattr(defaults, name) or name in typed}


def overridden(value: Any, parsed: Any, /, **more: Any) -> Any:
    """Returns the value that `as_flags` was given, with the flags and `more` changes applied."""
    changes = given(parsed)
    for name, new in changes.items():
        if is_dataclass(new):
            changes[name] = overridden(getattr(value, name), new)
    return replace(value, **changes | more)


def option_flags(options: WorldOptions, names: Collection[str], arguments: Iterable[str] = ()) -> type:
    """Returns the flags of those of a task's options. Each takes None for the task's default.

    One that is among the `arguments` is `given` even at its default value, since it may stand against a run's own.
    """
    hints = {name: as_text(hint) for name, hint in get_type_hints(type(options)).items() if name in names}
    optional = {name: hint if hint is bool else hint | None for name, hint in hints.items()}
    flags: Any = as_flags(options, lambda name: name in names, optional)
    flags._typed = set(names) & set(typed_flags(arguments).values())
    return flags


def run_for_task(
    command: Callable[..., Any],
    arguments: list[str],
    prog: str,
    offered: Callable[[Task], Iterable[str]],
    usual: WorldOptions | None = None,
) -> Any:
    """Run a command whose parameter `options` takes the `offered` options of the task in --task.

    `usual` has their defaults, and stands in for --task. With neither, as for --help, it takes every built-in task's.
    """
    name = early_flags(arguments, prog, task={}).task
    if name and not (usual and usual.task is find_task(name)):
        usual = find_task(name).options()
    if usual:
        refuse_other_tasks_flags(arguments, usual.task)
        names = {*offered(usual.task)} - {"split"}
        require_free(usual.task, names, get_type_hints(command))
        flags = option_flags(usual, names, arguments)
    else:
        flags = _every_tasks_flags(offered)
    return tyro.cli(with_flags(command, "options", flags), args=arguments, prog=prog)


def run_with_options(command: Callable[..., Any], arguments: list[str], prog: str, subsets: bool = True) -> Any:
    """Run a command that needs no task. Its keyword `options` takes those of --task that it has no flag for.

    Those that choose `subsets` are offered even without a task, or else never.
    """
    name = early_flags(arguments, prog, task={}).task
    options = find_task(name).options() if name else WorldOptions(task=None)
    names = {*options.names()} - {"split", *get_type_hints(command), *NOT_OFFERED} if name else set()
    names = names | SUBSETS if subsets else names - (SUBSETS - {*options.SELECTS})
    flags = option_flags(options, names, arguments)
    return tyro.cli(with_flags(command, "options", flags), args=arguments, prog=prog)


def with_flags(command: Callable[..., Any], parameter: str, flags: type) -> Callable[..., Any]:
    """Returns a copy of a command, in which that parameter is filled from those flags."""
    copy = FunctionType(command.__code__, command.__globals__, argdefs=command.__defaults__)
    copy.__annotations__ = command.__annotations__ | {parameter: unprefixed(flags)}
    return copy


def early_flags(arguments: Sequence[str], prog: str, **flags: dict[str, Any]) -> argparse.Namespace:
    """Parses the flags that decide which others there are. Each keyword holds a flag's settings for argparse."""
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    for name, settings in flags.items():
        parser.add_argument(f"--{name}", **settings)
    return parser.parse_known_args(arguments)[0]


def typed_flags(arguments: Iterable[str]) -> dict[str, str]:
    """Returns each flag among the arguments, with the dotted name of the field that it sets."""
    typed = (word.partition("=")[0] for word in arguments if word.startswith("--"))
    return {
        flag: ".".join(part.removeprefix("no_") for part in flag[2:].replace("-", "_").split(".")) for flag in typed
    }


def refuse_other_tasks_flags(arguments: Iterable[str], task: Task, more: Collection[str] = ()) -> None:
    """Refuses the flags of other tasks' options, and those of the fields whose dotted names are in `more`."""
    foreign = {name for other in built_in_tasks() for name in other.Options.names() if not task.has(name)} | {*more}
    for flag, name in typed_flags(arguments).items():
        if foreign & {name.partition(".")[0], name}:
            raise InputError(f"{flag} is for another task, and would do nothing in {task.name}. Leave it out.")


def require_free(task: Task, options: Collection[str], taken: Iterable[str]) -> None:
    for name in sorted({*options} & {*taken}):
        raise InputError(f"The task {task.name} has an option `{name}`, but that flag is the command's. Rename it.")


def dotted_fields(kind: type, prefix: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """Yields each field's dotted name, the field and its type, through all nested dataclasses."""
    hints = get_type_hints(kind)
    for each in fields(kind):
        yield prefix + each.name, each, hints[each.name]
        if is_dataclass(hints[each.name]):
            yield from dotted_fields(hints[each.name], f"{prefix}{each.name}.")


def _every_tasks_flags(offered: Callable[[Task], Iterable[str]]) -> type:
    tasks = built_in_tasks()
    kinds = {type(task.options()) for task in tasks}
    leaves = sorted((kind for kind in kinds if not any(kind in other.__mro__[1:] for other in kinds)), key=repr)
    joined = make_dataclass("", [], bases=tuple(leaves), namespace={"__doc__": ""}, frozen=True)
    every = with_help_of(WorldOptions, joined)
    names = {name for task in tasks for name in offered(task)} - {"split"}
    hints = {name: _either(get_type_hints(kind)[name] for kind in leaves if name in kind.names()) for name in names}
    hints["scenes"] = tuple[str, ...] | None  # names or numbers
    return as_flags(every(task=None), lambda name: name in names, hints)


def _either(hints: Iterable[Any]) -> Any:
    """Returns a type that takes what any of them does. A choice that several have is listed once."""
    distinct = list(dict.fromkeys(as_text(hint) for hint in hints))
    if all(get_origin(hint) is Literal for hint in distinct):
        return Literal[tuple(choice for hint in distinct for choice in get_args(hint))]
    return reduce(or_, distinct)
