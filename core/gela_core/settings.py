"""Settings: those that only some tasks have a use for, and the forms that they may be given in."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, field
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

T = TypeVar("T")


def only_with(option: str, default: T) -> T:
    """A dataclass field that matters only to tasks which have that option. Commands offer it to no others."""
    return field(default=default, metadata={"only_with": option})


def needed_option(setting: Field[Any]) -> str | None:
    return setting.metadata.get("only_with")


def as_tuple(given: Any) -> tuple[Any, ...]:
    """Returns a list of things as a tuple, and one thing alone as a tuple of one."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def without_none(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that were given, since None stands for the default."""
    return {name: value for name, value in settings.items() if value is not None}


def as_text(hint: Any) -> Any:
    """Returns a setting's type as a flag or a config file gives it: a path or an object becomes text."""
    parts = get_args(hint)
    if get_origin(hint) in (Union, UnionType) and str in parts:
        return str | None if NoneType in parts else str
    return tuple[as_text(parts[0]), ...] if get_origin(hint) is tuple and parts[1:] == (...,) else hint  # type: ignore[misc]
