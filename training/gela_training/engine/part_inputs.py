"""What a user's parts are made from: their code, and the files that their settings name."""

from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import msgspec

from gela_core.identity.digests import Inputs
from gela_core.identity.own_code import code_digests
from gela_core.registry import module_of
from gela_training.data.describing import UNDESCRIBABLE, Describer
from gela_training.data.world_content import files_named_in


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
