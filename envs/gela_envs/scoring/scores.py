"""Metrics: what each one means, averaging them over a split, and printing them as papers do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Metric:
    """How one of a task's scores is shown, and which way is better."""

    name: str  # its key in `World.score`
    unit: Literal["rate", "metres", "number"] = "rate"  # a rate is a fraction, which tables show in percent
    higher_is_better: bool = True
    label: str = ""  # in tables; by default the name in capitals
    meaning: str = ""  # a sentence for a report's readers

    @property
    def heading(self) -> str:
        return self.label or self.name.upper().replace("_REF", "_ref")

    @property
    def sign(self) -> int:
        """It is 1 if more is better, and −1 if less is."""
        return 1 if self.higher_is_better else -1

    @property
    def scale(self) -> int:
        return 100 if self.unit == "rate" else 1


_RATES = {
    "sr": "Success rate: the share of episodes that ended at the goal, as the task defines it.",
    "osr": "Oracle success rate: the share that came to the goal at some point.",
    "spl": "Success weighted by path length: a success counts less, the longer its route is than the shortest.",
    "sdtw": "nDTW for the episodes that succeeded, and 0 for the rest.",
    "cls": "How much of the reference path the route covers, weighted by how well their lengths agree.",
    "rgs": "Remote grounding success: the share of episodes that named the right object.",
    "rgspl": "RGS weighted by path length, as SPL weights success.",
    "sr_3d": "SR, with height counted in the distance to the goal.",
    "osr_3d": "OSR, with height counted in the distance to the goal.",
    "sap": "The share of steps along the teacher's route at which the policy's best action is the teacher's.",
    "sr_ref": "SR as HAMT counts it in CVDN: ending in the goal room.",
    "osr_ref": "OSR as HAMT counts it in CVDN: being in the goal room at some point.",
    "spl_ref": "SPL as HAMT computes it: against the reference path, or in CVDN the way to the goal room.",
    "rgspl_ref": "RGSPL as HAMT and DUET compute it, against the reference path's length.",
}
_ERRORS = {
    "tl": "Trajectory length, in metres.",
    "ne": "Navigation error: metres from where the episode ended to the goal. Less is better.",
    "ne_3d": "NE, with height counted. Less is better.",
}
_FIELDS_METRICS = {
    metric.name: metric
    for metric in (
        *(Metric(name, meaning=meaning) for name, meaning in _RATES.items()),
        *(Metric(name, "metres", higher_is_better=False, meaning=meaning) for name, meaning in _ERRORS.items()),
        Metric("gp", "metres", meaning="Goal progress: how many metres nearer to the goal room it ended."),
        Metric("ndtw", label="nDTW", meaning="How closely the route follows the reference path, in order."),
        Metric("steps", "number", higher_is_better=False, label="steps", meaning="Actions taken in an episode."),
        Metric("ea_e2l", label="EA e2l", meaning="The share of a phrase's attention that is on its landmark."),
        Metric("ea_l2e", label="EA l2e", meaning="The share of a landmark's attention that is on its phrase."),
    )
}


def find_metric(name: str, own: Iterable[Metric] = ()) -> Metric:
    """Returns one of a task's `own` metrics, or else the field's usual one. An undeclared one is a plain number."""
    return next((each for each in own if each.name == name), _FIELDS_METRICS.get(name, Metric(name, "number")))


def mean_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Returns the plain mean of each metric over the episodes."""
    return {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}


def format_scores(scores: Mapping[str, float], digits: int = 2, own: Sequence[Metric] = ()) -> dict[str, str]:
    """Returns each column's heading and cell, with distances in metres and rates in percent."""
    metrics = ((find_metric(name, own), value) for name, value in scores.items())
    return {metric.heading: f"{value * metric.scale:.{digits}f}" for metric, value in metrics}
