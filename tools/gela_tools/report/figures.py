"""A report's numbers: scores with their intervals, and learning curves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from gela_envs.scores import metric_label, metric_scale
from gela_tools.report.entries import Entry
from gela_training.config.train import StageName
from gela_training.evaluation.evaluate import evaluate
from gela_training.evaluation.published import published_scores
from gela_training.runs.run import Run

_RESAMPLES, _POINTS = 1000, 120
_SHOWN = ("gp", "sr", "sr_ref", "spl", "spl_ref", "osr", "ndtw", "sdtw", "ne", "tl")


def interval(values: np.ndarray) -> np.ndarray:
    """(3, metrics) from (episodes, metrics): the mean, and the ends of its 95% bootstrap interval."""
    rng = np.random.default_rng(0)
    counts = (
        np.bincount(rng.integers(len(values), size=len(values)), minlength=len(values)) for _ in range(_RESAMPLES)
    )
    means = np.array([each @ values for each in counts]) / len(values)
    return np.vstack([values.mean(axis=0), np.percentile(means, [2.5, 97.5], axis=0)])


def score_table(entries: Sequence[Entry], others: Mapping[str, Entry]) -> dict[str, Any]:
    """`others` are scored, but not browsed. Without any, the usual baselines are run."""
    world = entries[0].world
    names = [
        name for name in _SHOWN if name in world.metric_names and (name != "sr_ref" or "sr" not in world.metric_names)
    ]
    rows = []
    for kind, some in (("entry", entries), ("baseline", list(others.values()) or _baselines(entries[0]))):
        for entry in some:
            values = np.array([[each.metrics[name] * metric_scale(name) for name in names] for each in entry.attempts])
            cells = interval(values).T.round(2).tolist()
            rows.append({"name": entry.name, "kind": kind, "episodes": len(values), "cells": cells})
    for method, row in published_scores(world.options.task, world.options.split, world.options.data).items():
        cells = [[round(row[name] * metric_scale(name), 2)] if name in row else [] for name in names]
        rows.append({"name": f"{method}, published", "kind": "published", "episodes": None, "cells": cells})
    return {"metrics": list(map(metric_label, names)), "rows": rows}


def charts(run: Run) -> list[dict[str, Any]]:
    """The loss and the validation scores, with a line for each stage."""
    curves, losses = run.read_curves(), dict[str, dict[int, float]]()
    for tag, points in curves.items():
        if (stage := tag.partition("/loss/")[0]) in get_args(StageName):
            for step, value in points:
                losses.setdefault(stage, {})[step] = losses.get(stage, {}).get(step, 0) + value
    found = [{"title": "Loss", "lines": {stage: _smoothed(sorted(steps.items())) for stage, steps in losses.items()}}]
    for name in [name for name in _SHOWN if f"validation/{name}" in curves][:2]:
        lines = {
            stage: [(step, value * metric_scale(name)) for step, value in curves[f"validation/{name}"] if step in steps]
            for stage, steps in losses.items()
        }
        found.append(
            {"title": f"Validation {metric_label(name)}", "lines": {s: _smoothed(p) for s, p in lines.items() if p}}
        )
    return [chart for chart in found if chart["lines"]]


def _smoothed(points: Sequence[tuple[int, float]]) -> list[list[float]]:
    return [part.mean(axis=0).round(3).tolist() for part in np.array_split(np.array(points), min(len(points), _POINTS))]


def _baselines(entry: Entry) -> Iterator[Entry]:
    options = entry.world.options
    names, settings = {"random": "random", "teacher": "teacher"}, dict[str, Any](data=options.data)
    if options.task == "aerial":
        names = {"action-sampling": "action sampling, without collisions", "teacher": "teacher, without collisions"}
        settings["simulator"] = "none"
    for name, shown in names.items():
        yield Entry.evaluated(shown, evaluate(name, options.task, options.split, **settings))  # type: ignore[arg-type]
