"""What a leaderboard's form has no place for. It is kept beside a result file, and only if it is unusual."""

from pathlib import Path

import msgspec

from gela_core.files import write_json
from gela_core.identity.digests import file_digest
from gela_core.outputs import Kind, require_replaceable
from gela_core.reading import read_own
from gela_envs import WorldOptions

VERSION = 1
ENDING = ".conditions.json"
_KIND = Kind("the conditions of a result file", rb'\{\s*"version":\s*\d+,\s*"results":')


class Conditions(msgspec.Struct):
    version: int = VERSION
    results: str = ""  # the SHA-256 of the file that they are for
    max_steps: int | None = None
    other_inputs: tuple[str, ...] = ()


def write_conditions(results: Path, options: WorldOptions, other_inputs: tuple[str, ...]) -> None:
    limit = getattr(options, "max_steps", None)
    path = _beside(results)
    if limit != getattr(options.task.options(), "max_steps", None) or other_inputs:
        require_replaceable(path, _KIND)
        write_json(path, Conditions(VERSION, file_digest(results), limit, other_inputs), indent=2)
    elif path.is_file() and _KIND.holds(path):
        path.unlink()


def read_conditions(results: Path) -> Conditions:
    """Returns a result file's conditions. Those of a file that has since been replaced do not count."""
    path = _beside(results)
    if path.is_file():
        conditions = read_own(path, Conditions, "result file's conditions", VERSION)
        if conditions.results == file_digest(results):
            return conditions
    return Conditions()


def _beside(results: Path) -> Path:
    return results.with_name(results.name + ENDING)
