"""A run's folder and its trajectory store, as earlier releases left them."""

import shutil
from pathlib import Path
from typing import Any

from gela_core.cache import cache_root


def rescue_work_folder(folder: Path) -> None:
    """A run at a URI used to be worked on in the cache, where its only copy may still be. Moves that to `folder`."""
    stranded = cache_root() / folder.name
    if stranded.is_dir() and not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(stranded, folder)


def upgrade_index(index: Any) -> None:
    """Each version has only added fields. Before 3 there were no checksums, so those trajectories go unchecked."""
    if index.version < 3:
        index.checksums = [None] * len(index.entries)
