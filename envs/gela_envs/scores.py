"""A split's scores: averaging them, and printing them as papers do."""

from collections.abc import Mapping, Sequence

import numpy as np

_LABELS = {"ndtw": "nDTW"}
_METRES = {"tl", "ne", "gp"}  # every other metric is a rate


def mean_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The plain mean of each metric over the episodes."""
    return {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}


def format_scores(scores: Mapping[str, float], digits: int = 2) -> dict[str, str]:
    """Column headings and cells: distances in metres, rates in percent."""
    return {
        _LABELS.get(name, name.upper().replace("_REF", "_ref")): f"{value * (1 if name in _METRES else 100):.{digits}f}"
        for name, value in scores.items()
    }
