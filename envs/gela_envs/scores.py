"""Metrics: what each one means, averaging them over a split, and printing them as papers do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Metric:
    name: str  # its key in `World.score`
    unit: Literal["rate", "metres", "number"] = "rate"  # a rate is a fraction, which tables show in percent
    higher_is_better: bool = True
    label: str = ""  # in tables; by default the name in capitals

    @property
    def heading(self) -> str:
        return self.label or self.name.upper().replace("_REF", "_ref")

    @property
    def scale(self) -> int:
        return 100 if self.unit == "rate" else 1


_RATES = ("sr", "osr", "spl", "sdtw", "cls", "rgs", "rgspl", "sr_3d", "osr_3d", "sap")
_FIELDS_METRICS = {
    metric.name: metric
    for metric in (
        *map(Metric, (*_RATES, "sr_ref", "osr_ref", "spl_ref", "rgspl_ref")),
        *(Metric(name, "metres", higher_is_better=False) for name in ("tl", "ne", "ne_3d")),
        Metric("gp", "metres"),
        Metric("ndtw", label="nDTW"),
        Metric("steps", "number", higher_is_better=False, label="steps"),
        Metric("ea_e2l", label="EA e2l"),
        Metric("ea_l2e", label="EA l2e"),
    )
}


def find_metric(name: str, own: Iterable[Metric] = ()) -> Metric:
    """A task's `own`, or else the field's usual one. One that nobody has declared is a plain number."""
    return next((each for each in own if each.name == name), _FIELDS_METRICS.get(name, Metric(name, "number")))


def mean_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The plain mean of each metric over the episodes."""
    return {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}


def format_scores(scores: Mapping[str, float], digits: int = 2, own: Sequence[Metric] = ()) -> dict[str, str]:
    """Column headings and cells: distances in metres, rates in percent."""
    metrics = ((find_metric(name, own), value) for name, value in scores.items())
    return {metric.heading: f"{value * metric.scale:.{digits}f}" for metric, value in metrics}
