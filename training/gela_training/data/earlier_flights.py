"""The teacher's flights that other runs on this machine have stored, so that the ResNets encode each frame once.

The cache holds only where those stores are. Deleting a run frees its disk, and later runs then fly for themselves.
"""

import logging
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import msgspec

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
from gela_envs.aerial.world.options import AerialOptions
from gela_sim_bridge.unreal.content import scene_digest
from gela_sim_bridge.unreal.scenes import find_scenes
from gela_training.data.collector import in_words_of
from gela_training.data.store import TrajectoryStore
from gela_training.data.world_content import is_on_running_simulator

# A flight is the same whatever these are, or they are in its key in another form.
_NO_MATTER = ("tokenizer", "max_tokens", "truncation", "phrase_labels", "data", "wrappers", "simulator")


class EarlierFlights:
    def __init__(self, world: World, flown_as: AerialOptions) -> None:
        self._world, self._folder = world, cache_folder("teacher-flights", _key(world, flown_as))

    @classmethod
    def of(cls, world: World, flown_as: WorldOptions) -> "EarlierFlights | None":
        """None where a change could not be seen: in a user's own code, a running simulator, or the seed."""
        if not (isinstance(flown_as, AerialOptions) and flown_as.task is AERIAL and has_resnets(flown_as)):
            return None
        repeats = world.teacher_repeats and len(flown_as.wrappers) == 1
        return cls(world, flown_as) if repeats and not is_on_running_simulator(flown_as) else None

    def borrow(self, episodes: list[int]) -> Generator[Trajectory, None, list[int]]:
        """Those of the episodes that have been flown, in this world's words. Returns the rest."""
        wanted, numbers = Counter(episodes), {self._world.episode_ids[episode]: episode for episode in episodes}
        for pointer in sorted(self._folder.glob("[!.]*.json")):
            before = wanted.total()
            with suppress(OSError, msgspec.DecodeError, InputError):  # its run has gone, or goes while it is read
                store, marks = msgspec.json.decode(pointer.read_bytes(), type=tuple[str, str])
                for each in TrajectoryStore(Path(store)).round(0) if before and marks == _marks(Path(store)) else ():
                    if wanted[episode := numbers.get(each.episode_id, -1)]:
                        reworded = in_words_of(self._world, episode, each)
                        wanted[episode] -= 1
                        yield reworded
            if taken := before - wanted.total():
                logging.getLogger(__name__).warning("Took %d of the teacher's episodes from %s.", taken, store)
        return list(wanted.elements())

    def add(self, store: Path) -> None:
        """Tell later runs of a store whose round 0 is done."""
        with suppress(OSError):  # they lose only time
            write_json(self._folder / f"{digest(store.absolute())}.json", [str(store.absolute()), _marks(store)])


def _key(world: World, flown_as: AerialOptions) -> object:
    settings = flown_as.whole().identity() | dict.fromkeys(_NO_MATTER)
    folder = Path(flown_as.simulator.partition("://")[2]).expanduser()
    scenes = find_scenes(folder) if flown_as.external_simulator else {}
    return (
        settings,
        file_digest(world.files[0]),
        world.eyes.inputs,  # type: ignore[attr-defined]
        [scene_digest(script) for _, script in sorted(scenes.items())],
        source_digests(gela_envs.aerial, gela_sim_bridge, gela_agent.encoders),
    )


def _marks(store: Path) -> str:
    """They change if round 0 does, as when another run is made in the same folder."""
    return digest(list(map(Stamp.of, sorted(store.glob("000.*")))))
