"""Copying the teacher's episodes from other runs' stores, in place of collecting them again.

The user may name a run. Flights through the frozen ResNets are also found without that: the cache lists where the
stores on this machine are. It holds no flights, so deleting a run frees its disk.
"""

import logging
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

import gela_agent.encoders
import gela_envs.aerial
import gela_sim_bridge
from gela_agent.encoders.frame_encoder import has_resnets
from gela_core import InputError
from gela_core.cache import cache_folder, digest
from gela_core.files import write_json
from gela_core.identity.digests import Stamp, file_digest, source_digests
from gela_envs import Trajectory, World, WorldOptions
from gela_envs.aerial.task import AERIAL
from gela_sim_bridge.maps.scene import DESCRIPTION
from gela_training.data.collector import in_words_of
from gela_training.data.store import TrajectoryStore
from gela_training.data.world_content import is_on_running_simulator, scene_digests

# A flight is the same whatever these are, or they are in its key in another form.
_NOT_IN_KEY = ("tokenizer", "max_tokens", "truncation", "phrase_labels", "data", "wrappers", "simulator")
_log = logging.getLogger(__name__)


class EarlierRuns:
    """The stores whose round 0 holds what the teacher would do in a world, when it is run with these `options`."""

    def __init__(self, world: World, options: WorldOptions, named_store: Path | None) -> None:
        self._world = world
        self._named_store = named_store
        self._list_folder = None
        if _every_change_shows(world, options):
            self._list_folder = cache_folder("teacher-flights", _key(world, options))

    def borrow(self, episodes: list[int]) -> Generator[Trajectory, None, list[int]]:
        """Yields those of the episodes that a store has, in this world's words, and returns the rest."""
        wanted = Counter(episodes)
        numbers = {self._world.episode_ids[episode]: episode for episode in episodes}
        for store in self._stores():
            wanted_before = wanted.total()
            for stored in _round_zero(store) if wanted_before else ():
                episode = numbers.get(stored.episode_id, -1)
                if not wanted[episode]:
                    continue
                if self._world.teacher_repeats:
                    stored = in_words_of(self._world, episode, stored)
                elif not np.array_equal(stored.instruction, self._world.instruction(episode)):
                    continue
                wanted[episode] -= 1
                yield stored
            if wanted.total() < wanted_before:
                _log.warning("Took %d of the teacher's episodes from %s.", wanted_before - wanted.total(), store)
        return list(wanted.elements())

    def offer(self, store: Path) -> None:
        """Lists a store whose round 0 is done, unless it copied from a named run, which may have had other code."""
        if self._list_folder and not self._named_store:
            store = store.absolute()
            with suppress(OSError):  # later runs lose only time
                write_json(self._list_folder / f"{digest(store)}.json", [str(store), _stamp(store)])

    def _stores(self) -> Iterator[Path]:
        if self._named_store:
            yield self._named_store
        for entry in sorted(self._list_folder.glob("[!.]*.json")) if self._list_folder else ():
            with suppress(OSError, msgspec.DecodeError):  # its run is being deleted
                store, stamp = msgspec.json.decode(entry.read_bytes(), type=tuple[str, str])
                if stamp == _stamp(Path(store)):
                    yield Path(store)


def _round_zero(folder: Path) -> Iterator[Trajectory]:
    """Yields as much of it as can be read, since its run may be damaged or deleted at any time."""
    try:
        store = TrajectoryStore(folder)
        yield from store.round(0) if store.rounds else ()
    except (OSError, InputError) as error:
        _log.warning("No more of the teacher's episodes are taken from %s. %s", folder, error)


def _every_change_shows(world: World, options: WorldOptions) -> bool:
    """Tells whether `_key` covers the flights. It cannot see a user's own code, a running simulator, or the seed."""
    only_resnets = options.task is AERIAL and has_resnets(options) and len(options.wrappers) == 1
    has_our_simulator = not (is_on_running_simulator(options) or options.own_parts)
    return only_resnets and world.teacher_repeats and has_our_simulator


def _key(world: World, options: WorldOptions) -> object:
    settings = options.whole().identity() | dict.fromkeys(_NOT_IN_KEY)
    encoders = world.eyes.inputs  # type: ignore[attr-defined]
    code = source_digests(gela_envs.aerial, gela_sim_bridge, gela_agent.encoders)
    maps = [file_digest(path) for path in world.files if path.name == DESCRIPTION]
    return settings, file_digest(world.files[0]), maps, encoders, scene_digests(options), code


def _stamp(store: Path) -> str:
    """Returns a digest that changes if round 0 does, as when another run is made in the same folder."""
    return digest([Stamp.of(path) for path in sorted(store.glob("000.*"))])
