"""A split's scores: averaging them, and printing them as papers do."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from gela_core import InputError

_LABELS = {"ndtw": "nDTW", "steps": "steps", "ea_e2l": "EA e2l", "ea_l2e": "EA l2e"}
_AMOUNTS = {"tl", "ne", "ne_3d", "gp", "steps"}  # every other metric is a rate


def require_whole_split(path: Path, scored: Collection[str], episode_ids: Sequence[str], partial: bool) -> None:
    """Unless `partial`, a result file must cover every episode."""
    if not scored:
        raise InputError(f"{path} holds no trajectories. Check that it is the right file.")
    if not partial and len(scored) < len(episode_ids):
        missing = next(episode_id for episode_id in episode_ids if episode_id not in scored)
        raise InputError(
            f"{path} has {len(scored)} of the split's {len(episode_ids)} episodes; {missing} is the first "
            "missing. Add the rest, or pass --partial to score only these."
        )


def mean_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The plain mean of each metric over the episodes."""
    return {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}


def format_scores(scores: Mapping[str, float], digits: int = 2) -> dict[str, str]:
    """Column headings and cells: distances in metres, rates in percent."""
    return {metric_label(name): f"{value * metric_scale(name):.{digits}f}" for name, value in scores.items()}


def metric_label(name: str) -> str:
    return _LABELS.get(name, name.upper().replace("_REF", "_ref"))


def metric_scale(name: str) -> int:
    return 1 if name in _AMOUNTS else 100
