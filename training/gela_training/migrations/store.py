"""The index of a trajectory store's round, as earlier releases wrote it."""

from typing import Any


def upgrade_index(index: Any) -> None:
    """Each version has only added fields. Before 3 there were no checksums, so those trajectories go unchecked."""
    if index.version < 3:
        index.checksums = [None] * len(index.entries)
