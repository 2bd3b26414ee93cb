"""Settings that only some tasks have a use for."""

from collections.abc import Iterable
from dataclasses import Field, field
from typing import Any, TypeVar

T = TypeVar("T")


def only_with(option: str, default: T) -> T:
    """A dataclass field that matters only to tasks which have that option. Commands offer it to no others."""
    return field(default=default, metadata={"only_with": option})


def needed_option(setting: Field[Any]) -> str | None:
    return setting.metadata.get("only_with")


def as_tuple(given: Any) -> tuple[Any, ...]:
    """A setting that lists things may be given one alone."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
