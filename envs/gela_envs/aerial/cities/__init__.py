"""The built-in cities' splits, which are written in AerialVLN's format and read by the real loader."""

from pathlib import Path
from typing import Literal, NamedTuple

from gela_core.cache import cached
from gela_core.errors import require_choice
from gela_sim_bridge.city.pilot_plan import PILOT_SCENES

VOCABULARY_FILE = "train_vocab.txt"
VERSION = 1  # raise it whenever the output of this generator or the cities' changes


class Recipe(NamedTuple):
    scenes: range  # each id seeds a city; with the split's name, it also seeds the flights there
    flights: int  # in each scene
    legs: tuple[int, int]  # the fewest and the most
    shortest_m: float = 0.0  # over the ground
    # A sentence for each leg; the training writers' words; those and the unseen writers'; or a file's.
    words: Literal["plain", "varied", "unseen", "free"] = "plain"
    instructions: int = 3  # for each flight
    retells: str = ""  # the split whose flights it has, if they are not its own
    late_climbs: float = 0.0  # the share of legs begun too low, whose pilot climbs only on meeting a building


_SEEN, _UNSEEN, _TEST = range(101, 141), range(201, 209), range(301, 305)
_FULL, _SHORT = ((4, 6), 250.0), ((2, 2), 80.0)
SPLITS = {
    "train": Recipe(_SEEN, 100, *_FULL),
    "val_seen": Recipe(_SEEN, 3, *_FULL),
    "val_unseen": Recipe(_UNSEEN, 40, *_FULL),
    "test": Recipe(_TEST, 10, *_FULL),
    "short_train": Recipe(_SEEN, 50, *_SHORT),
    "short_val_seen": Recipe(_SEEN, 3, *_SHORT),
    "short_val_unseen": Recipe(_UNSEEN, 15, *_SHORT),
    "pilot_train": Recipe(PILOT_SCENES[101:161], 100, (4, 6), words="varied"),
    "pilot_val_seen": Recipe(PILOT_SCENES[101:161], 2, (4, 6), words="varied"),
    "pilot_val_unseen": Recipe(PILOT_SCENES[201:211], 30, (4, 6), words="unseen"),
    "varied_train": Recipe(_SEEN, 120, (1, 6), words="varied", instructions=5, late_climbs=0.5),
    "varied_val_seen": Recipe(_SEEN, 3, *_FULL, words="varied", retells="val_seen"),
    "varied_short_train": Recipe(_SEEN, 50, (1, 3), words="varied", instructions=5, late_climbs=0.5),
    "varied_short_val_seen": Recipe(_SEEN, 3, *_SHORT, words="varied", retells="short_val_seen"),
}
SPLITS |= {
    f"free_{name}": SPLITS[flights]._replace(words="free", instructions=1, retells=flights)
    for name, flights in {"val_seen": "val_seen", "val_unseen": "val_unseen", "tuning": "val_seen"}.items()
}


def built_in_folder(split: str) -> Path:
    """Returns the data folder that holds a built-in split, which is generated on first use."""
    require_choice("built-in split", split, SPLITS)

    def generate(folder: Path) -> None:
        from gela_envs.aerial.cities.writer import write_split  # slow to import

        write_split(folder, split)

    return cached("cities", (VERSION, split), generate)
