"""The built-in splits."""

from typing import NamedTuple

VOCABULARY_FILE = "train_vocab.txt"


class Recipe(NamedTuple):
    scenes: range  # each id seeds a city; with the split's name, it also seeds the flights there
    flights: int  # in each scene, with three instructions each
    legs: tuple[int, int]  # the fewest and the most
    shortest_m: float  # over the ground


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
}
