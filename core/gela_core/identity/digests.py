"""Identity is content: the same bytes at another path are the same thing, and other bytes under one name are not.

Checkpoints and runs record their `Inputs`, and refuse others. Journals, stores and the cache's entries are found by a
digest of theirs, so other inputs simply miss.
"""

import hashlib
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gela_core.cache import cached, name_in_cache
from gela_core.errors import InputError

# For each input's role, such as "features", the digests that it goes by. Two inputs are the same if they share one.
# One that could not be digested has none.
Inputs = dict[str, tuple[str, ...]]

_LARGE_BYTES = 20e6  # the digest of a larger file is kept for other processes too
_SETTLED_NS = 2 * 10**9  # a file system's clock may be this coarse, so a younger file can change unnoticed
OTHER_WORDS = "The policy knows other words than this world's. Use the tokenizer it was trained with."
ENV_ADVICE = "`gela_training.make_env(policy)` makes the environment that it needs."


class Stamp(NamedTuple):
    """A file's stamp changes whenever the file is touched, even by a copy that keeps its times."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def file_digest(path: Path) -> str:
    """Returns a file's SHA-256. The file is read again only after it has been touched."""
    stamp = Stamp.of(path)
    if 0 <= time.time_ns() - stamp.changed_ns < _SETTLED_NS:
        return _read_digest(path)
    return _remembered_digest(stamp)


def named_digests(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Returns each file's name and digest, for files whose names say what they hold, as a building's graph's does."""
    return [(path.name, file_digest(path)) for path in paths]


def source_digests(*packages: ModuleType) -> list[str]:
    """Returns the digest of each Python file in those packages."""
    return [file_digest(path) for package in packages for path in sorted(Path(package.__path__[0]).rglob("*.py"))]


def digests_of(path: Path) -> tuple[str, ...]:
    """Returns the digests that a file goes by as an input.

    A file that the cache made is also known by its name there, since another processor rounds it differently.
    """
    made_as = name_in_cache(path)
    return (file_digest(path), made_as) if made_as else (file_digest(path),)


def differing(recorded: Mapping[str, tuple[str, ...]], found: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Returns the roles that are known on both sides, and are filled by other content now."""
    known = (role for role, digests in found.items() if digests and recorded.get(role))
    return [role for role in known if set(found[role]).isdisjoint(recorded[role])]


def shown_inputs(world: Any) -> Inputs:
    """Returns the digests of a world's feature files. A wrapper's own table of features has none."""
    digests = getattr(world.features, "digests", ())
    inputs = {"features": digests} if digests else {}
    if world.object_features and (objects := getattr(world.options, "object_features", None)):
        inputs["object features"] = digests_of(Path(objects).expanduser())
    return inputs


def require_same_inputs(trained_on: Mapping[str, tuple[str, ...]], found: Inputs) -> None:
    """Refuses what a policy has not been trained on, even though it has the right shape."""
    if roles := differing(trained_on, found):
        flags = " and ".join(f"--{role.replace(' ', '-')}" for role in roles)
        raise InputError(
            f"The policy was trained with other {' and '.join(roles)} than these, so its answers would mean nothing. "
            f"Put its own back, or give them as {flags}. `gela eval --other-inputs`, or `other_inputs=True` in Python, "
            "runs it with others on purpose."
        )


@lru_cache(maxsize=2**15)
def _remembered_digest(stamp: Stamp) -> str:
    path = Path(stamp.path)
    if stamp.size < _LARGE_BYTES:
        return _read_digest(path)

    def keep(folder: Path) -> None:
        (folder / "sha256").write_text(_read_digest(path))

    return (cached("hash", stamp, keep) / "sha256").read_text()


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
