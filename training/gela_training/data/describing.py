"""Digests of a user's parts: their code, the files that they name, and objects that have no file."""

import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import msgspec
import torch
from torch import Tensor

from gela_core.identity.digests import Inputs, file_digest
from gela_core.identity.own_code import code_digests
from gela_core.registry import module_of
from gela_training.data.world_content import files_named_in

UNDESCRIBABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError)


def code_inputs(parts: Iterable[object]) -> Inputs:
    """Returns the digests of the modules behind parts that are given by their names."""
    names = list(map(str, parts))
    return {f"module {module}": found or _described(module, names) for module, found in code_digests(names).items()}


def files_of_parts(parts: Iterable[object]) -> list[Path]:
    """Returns the files in the settings at the end of the parts' names."""
    settings = (str(each).partition("{")[2] for each in parts)
    return files_named_in([msgspec.json.decode("{" + each) for each in settings if each])


def _described(module: str, names: Iterable[str]) -> tuple[str, ...]:
    """Returns a digest of the parts in a module that has no file, such as a notebook."""
    held = [name.partition("{")[0].partition(":")[2] for name in names if name.startswith(f"{module}:")]
    with suppress(*UNDESCRIBABLE):
        return (Describer([attrgetter(name)(module_of(module)) for name in held]).digest,)
    return ()


class Describer(pickle.Pickler):
    """Digests all that an object holds, with the files that it names, and notes the modules of its code.

    Nothing is unpickled. What cannot be described raises one of `UNDESCRIBABLE`.
    """

    def __init__(self, held: object) -> None:
        super().__init__(stream := io.BytesIO(), protocol=5)
        self.modules: set[str] = set()
        self._described: set[int] = set()
        self.dump(held)
        self.digest = hashlib.sha256(stream.getvalue()).hexdigest()

    def persistent_id(self, held: object) -> str | None:
        """Returns a stand-in where the usual form would vary: a tensor's has its address, and a set's has no order."""
        if isinstance(held, Tensor):
            values = held.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return f"{held.dtype} {held.shape} {hashlib.sha256(values.data).hexdigest()}"
        if isinstance(held, set | frozenset) and all(isinstance(each, str) for each in held):
            return repr(sorted(held))
        if isinstance(held, str | Path) and files_named_in(held):
            return f"{held} {file_digest(Path(held))}"
        return None

    def reducer_override(self, held: Any) -> Any:
        """Describes by its parts what has no name in a file: a closure, or anything that a notebook defines."""
        if isinstance(held, ModuleType):
            self.modules.add(held.__name__)
            return str, (held.__name__,)
        if isinstance(held, CodeType):
            return tuple, ((held.co_code, held.co_consts, held.co_names),)
        if not isinstance(held, type | FunctionType):
            return NotImplemented
        self.modules.add(held.__module__ or "builtins")
        has_file = held.__module__ != "__main__" or Path(getattr(sys.modules["__main__"], "__file__", "")).is_file()
        if has_file and "<" not in held.__qualname__:
            return NotImplemented
        if id(held) in self._described:
            return str, (held.__qualname__,)
        self._described.add(id(held))
        return tuple, (_class_parts(held) if isinstance(held, type) else _function_parts(held, has_file),)


def _class_parts(kind: type) -> tuple[object, ...]:
    members = {name: each for name, each in vars(kind).items() if not name.startswith(("__", "_abc")) or callable(each)}
    return kind.__bases__, {name: _function_in(each) for name, each in members.items()}


def _function_in(member: object) -> object:
    """Returns the function that a property, a static method or the like wraps. Any other member is itself."""
    return next((getattr(member, name) for name in ("fget", "__func__", "func") if hasattr(member, name)), member)


def _function_parts(function: FunctionType, has_file: bool) -> tuple[object, ...]:
    names = [] if has_file else sorted(set(_names_in(function.__code__)) & function.__globals__.keys())
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, enclosed, [function.__globals__[name] for name in names]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
