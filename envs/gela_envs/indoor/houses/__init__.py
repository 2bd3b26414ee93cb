from pathlib import Path

FEATURE_FILE = "R2R/features/houses.hdf5"
VOCABULARY_FILE = "vocab.txt"


def built_in_root() -> Path:
    raise NotImplementedError
