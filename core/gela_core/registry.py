"""Parts by name: a built-in one's, or "my.module:NAME" for one in a user's own file.

A name may end in settings, as JSON: `my.module:NAME{"weight": 2}`.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from gela_core.errors import InputError, require_choice

T = TypeVar("T")


class PartSettings(NamedTuple):
    """How a kind of part takes settings."""

    joined: Callable[[Any, dict[str, Any]], Any]  # from what a name stands for, and the settings
    apart: Callable[[Any], tuple[Any, dict[str, Any]] | None]  # and back, if the part was made so


class Registry(Generic[T]):
    """One kind of part. Names are what runs record and what actors are sent, so a part needs no registering."""

    def __init__(
        self,
        what: str,
        built_in: Mapping[str, str],
        fits: Callable[[Any], bool],
        advice: str,
        settings: PartSettings | None = None,
    ) -> None:
        """`built_in` gives each short name its "module:NAME", which is imported only when it is asked for."""
        self._what, self.built_in, self._fits, self._advice = what, built_in, fits, advice
        self._settings = settings
        self._variables: dict[str, T] = {}  # the objects that are known only by the variable that holds them
        self._names: dict[int, tuple[T, str]] = {}  # by id, of the parts that were found

    def find(self, name: str) -> T:
        if self._settings and "{" in name:
            named, _, given = name.partition("{")
            try:
                return self._settings.joined(self.find(named), msgspec.json.decode("{" + given))
            except (msgspec.DecodeError, TypeError) as error:
                raise InputError(f'{name}: {error}. Write its settings as NAME{{"weight": 2}}.') from None
        if ":" not in name:
            require_choice(self._what, name, [*self.built_in, "my.module:NAME"])
        elif not all(map(str.isidentifier, name.replace("-", "_").partition(":")[0].split("."))):
            raise InputError(f"{name} does not begin with a module's name. For NAME in my/own.py, write my.own:NAME.")
        try:
            part = _imported(self.built_in.get(name, name))
        except (ImportError, AttributeError, ValueError) as error:
            if name in self.built_in:
                raise
            raise InputError(
                f"Cannot import the {self._what} {name} ({error}). Install it, or add its folder to PYTHONPATH."
            ) from None
        self._require_fit(part, name)
        self._names.setdefault(id(part), (part, name))
        return part

    def known_name(self, part: T) -> str | None:
        """A built-in part's short name, or else the name that the part was first found by."""
        for name, place in self.built_in.items():
            module, _, attribute = place.partition(":")
            if getattr(sys.modules.get(module), attribute, None) is part:
                return name
        return self._names[id(part)][1] if id(part) in self._names else None

    def name_of(self, part: T | str) -> str:
        """A name by which another process can find the part."""
        if isinstance(part, str):
            return part
        self._require_fit(part, repr(part))
        if name := self._with_settings(part) or self.known_name(part):
            return name
        for module in dict.fromkeys([getattr(part, "__module__", ""), "__main__", *sys.modules]):
            for attribute, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
                if value is part:
                    return self._held_by(f"{script_name() if module == '__main__' else module}:{attribute}", part)
        raise InputError(
            f"The {self._what} {part!r} has no name that a run could record. Give its class, or assign it to a name at "
            "the top of a module."
        )

    def _with_settings(self, part: T) -> str | None:
        if self._settings and (made := self._settings.apart(part)):
            with suppress(TypeError, msgspec.ValidationError):  # settings that JSON cannot hold
                text = msgspec.json.encode(made[1]).decode()
                if self._settings.apart(self._settings.joined(made[0], msgspec.json.decode(text))) == made:
                    return self.name_of(made[0]) + text
        return None

    def _held_by(self, name: str, part: T) -> str:
        """Returns the name, unless it has stood for another object, as a loop's variable does."""
        if not hasattr(part, "__qualname__") and self._variables.setdefault(name, part) is not part:
            raise InputError(f"{name} has stood for another {self._what}. Give each one a name of its own.")
        return name

    def _require_fit(self, part: object, name: str) -> None:
        if not self._fits(part):
            raise InputError(f"{name} is no {self._what}. {self._advice}")


def instance_or_subclass(kind: type) -> Callable[[Any], bool]:
    """Returns a test that accepts both instances and subclasses of `kind`."""
    return lambda part: issubclass(part if isinstance(part, type) else type(part), kind)


def module_of(name: str) -> Any:
    """Returns a module by its name. The running script is not imported again, which would make a second copy."""
    return sys.modules["__main__"] if name == script_name() else import_module(name)


def _imported(name: str) -> Any:
    module, _, attributes = name.partition(":")
    return reduce(getattr, attributes.split("."), module_of(module))


def script_name() -> str:
    """What other processes can import the running script as."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return spec.name
    stem = Path(getattr(main, "__file__", "")).stem
    return stem if stem.isidentifier() else "__main__"
