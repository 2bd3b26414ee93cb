"""Parts by name: a built-in one's, or "my.module:NAME" for one in a user's own file."""

import sys
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from gela_core.errors import InputError, require_choice

T = TypeVar("T")


class Registry(Generic[T]):
    """One kind of part. Names are what runs record and what actors are sent, so a part needs no registering."""

    def __init__(self, what: str, built_in: Mapping[str, str], fits: Callable[[Any], bool], advice: str) -> None:
        """`built_in` gives each short name its "module:NAME", which is imported only when it is asked for."""
        self._what, self.built_in, self._fits, self._advice = what, built_in, fits, advice
        self._names: dict[int, tuple[T, str]] = {}  # by id, of the parts that were found

    def find(self, name: str) -> T:
        if ":" not in name:
            require_choice(self._what, name, [*self.built_in, "my.module:NAME"])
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
        if name := self.known_name(part):
            return name
        for module in dict.fromkeys([getattr(part, "__module__", ""), "__main__", *sys.modules]):
            for attribute, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
                if value is part:
                    return f"{_script_name() if module == '__main__' else module}:{attribute}"
        raise InputError(
            f"The {self._what} {part!r} has no name that a run could record. Assign it to one at the top of a module."
        )

    def _require_fit(self, part: object, name: str) -> None:
        if not self._fits(part):
            raise InputError(f"{name} is no {self._what}. {self._advice}")


def module_of(name: str) -> Any:
    """A module by its name, which may be the running script's. Importing that would make a second copy of it."""
    return sys.modules["__main__"] if name == _script_name() else import_module(name)


def _imported(name: str) -> Any:
    module, _, attributes = name.partition(":")
    return reduce(getattr, attributes.split("."), module_of(module))


def _script_name() -> str:
    """What other processes can import the running script as."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return spec.name
    stem = Path(getattr(main, "__file__", "")).stem
    return stem if stem.isidentifier() else "__main__"
