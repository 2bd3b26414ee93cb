"""Real R2R with a feature table of the real size. Its values are random, which speed does not depend on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks.speed.harness import Settings

from gela_core.cache import cached
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.views import VIEWS
from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.indoor.world.options import IndoorOptions

WIDTH = 768


def r2r_options(settings: Settings, **changes: object) -> IndoorOptions:
    """Of the built-in houses, only val_seen has such features."""
    if settings.data is None:
        options = R2R.options(features=_random_features(built_in_root(), ("val_seen",)))
    else:
        features = _random_features(settings.data, ("train", "val_seen", "val_unseen", "test"))
        options = R2R.options(data=settings.data, features=features, tokenizer=settings.tokenizer)
    return replace(options, **changes)


def _random_features(data: Path, names: tuple[str, ...]) -> Path:
    def build(folder: Path) -> None:
        splits = (R2R.read_split(data, split) for split in names)
        keys, rng = sorted({key for split in splits for key in split.panorama_keys}), np.random.default_rng(0)
        panoramas = ((*key.split("_", 1), rng.standard_normal((VIEWS, WIDTH), np.float32)) for key in keys)
        write_features(folder / "features.hdf5", panoramas, compress=False)

    return cached("benchmark-features", (str(data.absolute()), WIDTH), build) / "features.hdf5"
