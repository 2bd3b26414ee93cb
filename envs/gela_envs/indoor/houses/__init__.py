"""The built-in houses: seeded buildings and episodes, written in the real formats and read by the real loaders."""

from pathlib import Path

from gela_core.cache import cached
from gela_envs.language.vocabulary import Vocabulary

VERSION = 1  # raise it whenever the generator's output changes
FEATURE_FILE = "R2R/features/houses.hdf5"
VOCABULARY_FILE = "vocab.txt"
# House n is seeded by its name, "house-n". Each group has, per house, so many paths and CVDN games in each split.
SPLITS = {
    range(40): {"train": (100, 30), "val_seen": (5, 2)},
    range(100, 110): {"val_unseen": (30, 10)},
    range(200, 203): {"test": (10, 3)},
}


def built_in_root() -> Path:
    """Returns the data root of the built-in houses, which is generated on first use."""

    def generate(root: Path) -> None:
        from gela_envs.indoor.houses.writer import write_houses  # slow to import

        write_houses(root)

    return cached("houses", VERSION, generate)


def write_vocabulary(root: Path, vocabulary: Vocabulary) -> None:
    (root / VOCABULARY_FILE).write_text("\n".join(vocabulary.tokens) + "\n", encoding="utf-8")
