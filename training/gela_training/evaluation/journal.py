"""An evaluation's finished episodes, saved as they come, so that it can go on after any interruption."""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgpack
import msgspec
from torch import Tensor

import gela_agent
import gela_envs
import gela_sim_bridge.city
from gela_agent import Policy
from gela_agent.checkpoint import Blueprint
from gela_core import InputError
from gela_core.cache import file_hash
from gela_core.files import replacing, writing
from gela_core.reading import require_version
from gela_envs import ChatAgent, Ending, Trajectory, World, WorldOptions
from gela_sim_bridge.policy.client import PolicyClient

VERSION = 1


class Journal:
    """A stream of MessagePack: a map with the `version`, then each episode's bytes, or a map of other figures.

    Without a path it keeps them only in memory.
    """

    def __init__(self, path: Path | None) -> None:
        self.path, self.episodes, self._figures = path, dict[str, Trajectory](), dict[str, dict[str, float]]()
        self._whole_bytes: int | None = self._read(path) if path and path.exists() else 0  # None once it is added to

    def saving(self, trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
        """Pass them on. What a simulator cut short is not finished, and is flown again next time."""
        for each in trajectories:
            if each.ending != Ending.FAULT:
                self._append(each.to_bytes())
                self.episodes[each.episode_id] = each
            yield each

    def figures_of(self, name: str, compute: Callable[[], dict[str, float]]) -> dict[str, float]:
        """Those that are saved under a name. If there are none yet, they are computed and saved."""
        if name not in self._figures:
            self._figures[name] = compute()
            self._append({name: self._figures[name]})
        return self._figures[name]

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
            with suppress(OSError):  # another evaluation's is there
                self.path.parent.rmdir()

    def _append(self, record: object) -> None:
        if not self.path:
            return
        if self._whole_bytes is not None:  # begin the file, or cut off a record that was half written
            whole = self.path.read_bytes()[: self._whole_bytes] if self._whole_bytes else b""
            with replacing(self.path) as scratch:
                scratch.write_bytes(whole or msgpack.packb({"version": VERSION}))
            self._whole_bytes = None
        # The same command may run twice at once. So records are appended, and a file that has gone is not made again.
        appending = os.O_WRONLY | os.O_APPEND
        with writing(self.path), suppress(FileNotFoundError), os.fdopen(os.open(self.path, appending), "ab") as file:
            file.write(msgpack.packb(record))

    def _read(self, path: Path) -> int:
        """Returns how many bytes of it are whole records."""
        with path.open("rb") as file:
            records, whole = msgpack.Unpacker(file), 0
            for record in _until_damaged(records):
                if not whole:
                    version = record.get("version") if isinstance(record, dict) else None
                    require_version(path, "journal of an evaluation", version, VERSION)
                elif not self._take(record):
                    break
                whole = records.tell()
        return whole

    def _take(self, record: Any) -> bool:
        try:
            if isinstance(record, bytes):
                each = Trajectory.from_bytes(record)
                self.episodes[each.episode_id] = each
            else:
                self._figures |= msgspec.convert(record, dict[str, dict[str, float]])
        except (msgspec.DecodeError, ValueError):
            return False
        return True


def _until_damaged(records: Iterable[Any]) -> Iterator[Any]:
    with suppress(ValueError, msgpack.UnpackException):
        yield from records


def fingerprint(agent: object, asked: WorldOptions, world: World, settings: Mapping[str, Any]) -> str:
    """A hash of all that decides the episodes: the agent, the options `asked` for, the data, and the code."""
    parts = [type(agent), type(asked.task), *(type(each) for each in _layers(world))]
    modules = (sys.modules[each.__module__] for each in parts)
    own_code = {Path(path) for each in modules if (path := getattr(each, "__file__", None))}
    held = (
        (_identity(agent), asked.task.name, asked.identity(), dict(settings), list(world.episode_ids)),
        (list(map(file_hash, world.files)), _code_hash(tuple(sorted(own_code)))),
    )
    return hashlib.sha256(msgspec.json.encode(held, enc_hook=repr)).hexdigest()[:20]


def _layers(world: Any) -> Iterator[Any]:
    yield world
    if inner := vars(world).get("world"):
        yield from _layers(inner)


def _identity(agent: object) -> object:
    if isinstance(agent, ChatAgent):
        return agent.identity
    if isinstance(agent, PolicyClient):
        return agent.description.weights_hash or (agent.address, agent.description.weights_version)
    held = (
        (repr(Blueprint.of(agent)), agent.precision, dict(agent.state_dict())) if isinstance(agent, Policy) else agent
    )
    try:
        return _Hasher(held).digest
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"A journal must tell this agent from others, and cannot ({error}). Give its class a `__getstate__` that "
            "returns what decides its actions."
        ) from None


class _Hasher(pickle.Pickler):
    """Hashes all that an object holds. Nothing is stored or ever unpickled."""

    def __init__(self, held: object) -> None:
        super().__init__(stream := io.BytesIO(), protocol=5)
        self.dump(held)
        self.digest = hashlib.sha256(stream.getvalue()).hexdigest()

    def persistent_id(self, held: object) -> str | None:
        """A tensor's own form would have its address in memory."""
        if isinstance(held, Tensor):
            return hashlib.sha256(held.detach().cpu().double().numpy().tobytes()).hexdigest()
        return None


@cache
def _code_hash(more: tuple[Path, ...]) -> str:
    """Of the worlds and the policies, and of a user's own."""
    packages = (gela_envs, gela_agent, gela_sim_bridge.city)
    ours = (path for package in packages for path in sorted(Path(package.__path__[0]).rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in (*ours, *more))).hexdigest()
