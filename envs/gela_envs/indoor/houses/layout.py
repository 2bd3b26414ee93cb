"""Which houses there are, and where their files go."""

from pathlib import Path

from gela_envs.language.vocabulary import Vocabulary

FEATURE_FILE = "R2R/features/houses.hdf5"
VOCABULARY_FILE = "vocab.txt"
# House n is seeded by its name, "house-n". Each group has, per house, so many paths and CVDN games in each split.
SPLITS = {
    range(40): {"train": (100, 30), "val_seen": (5, 2)},
    range(100, 110): {"val_unseen": (30, 10)},
    range(200, 203): {"test": (10, 3)},
}


def write_vocabulary(root: Path, vocabulary: Vocabulary) -> None:
    (root / VOCABULARY_FILE).write_text("\n".join(vocabulary.tokens) + "\n", encoding="utf-8")
