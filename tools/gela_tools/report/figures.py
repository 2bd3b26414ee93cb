"""A report's numbers: scores with their intervals, and learning curves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gela_envs import Metric, Task
from gela_tools.report.entries import Entry
from gela_training.evaluation.evaluate import evaluate
from gela_training.runs.run import Run

_RESAMPLES, _POINTS = 1000, 120
_SHOWN = ("gp", "sr", "sr_ref", "spl", "spl_ref", "osr", "rgs", "rgspl", "rgspl_ref", "ndtw", "sdtw", "ne", "tl")
_NOT_FOR_BASELINES = ("wrappers", "shuffle_instructions", "blank_pixels", "plan_round_obstacles", "max_objects")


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
    options, task = entries[0].world.options, entries[0].task
    metrics = _shown(task, entries[0].attempts[0].metrics)
    rows = []
    for kind, some in (("entry", entries), ("baseline", list(others.values()) or _baselines(entries[0]))):
        for entry in some:
            values = np.array([[each.metrics[one.name] * one.scale for one in metrics] for each in entry.attempts])
            cells = interval(values).T.round(2).tolist()
            rows.append({"name": entry.name, "kind": kind, "episodes": len(values), "cells": cells})
    for method, row in task.published_scores(options.split, options.data).items():
        cells = [[round(row[one.name] * one.scale, 2)] if one.name in row else [] for one in metrics]
        rows.append({"name": f"{method}, published", "kind": "published", "episodes": None, "cells": cells})
    return {"metrics": [one.heading for one in metrics], "rows": rows}


def charts(run: Run, task: Task) -> list[dict[str, Any]]:
    """The loss and the validation scores, with a line for each stage."""
    curves, losses = run.read_curves(), dict[str, dict[int, float]]()
    for tag, points in curves.items():
        stage, is_loss, _ = tag.partition("/loss/")
        for step, value in points if is_loss else ():
            losses.setdefault(stage, {})[step] = losses.get(stage, {}).get(step, 0) + value
    found = [{"title": "Loss", "lines": {stage: _smoothed(sorted(steps.items())) for stage, steps in losses.items()}}]
    validated = {tag.removeprefix("validation/"): curves[tag] for tag in curves if tag.startswith("validation/")}
    for metric in _shown(task, validated)[:2]:
        lines = {
            stage: [(step, value * metric.scale) for step, value in validated[metric.name] if step in steps]
            for stage, steps in losses.items()
        }
        smoothed = {stage: _smoothed(points) for stage, points in lines.items() if points}
        found.append({"title": f"Validation {metric.heading}", "lines": smoothed})
    return [chart for chart in found if chart["lines"]]


def _shown(task: Task, names: Collection[str]) -> list[Metric]:
    """The headline first, and a task's own last."""
    usual = [name for name in _SHOWN if name != "sr_ref" or "sr" not in names]
    order = dict.fromkeys([task.headline, *usual, *(metric.name for metric in task.metrics)])
    return [task.metric(name) for name in order if name in names]


def _smoothed(points: Sequence[tuple[int, float]]) -> list[list[float]]:
    return [part.mean(axis=0).round(3).tolist() for part in np.array_split(np.array(points), min(len(points), _POINTS))]


def _baselines(entry: Entry) -> Iterator[Entry]:
    """In the entry's world, without what was changed for its policy or to test it."""
    options = entry.world.options
    same = {name: getattr(options, name) for name in options.names() if name not in _NOT_FOR_BASELINES}
    for title, (name, settings) in entry.task.report_baselines().items():
        yield Entry.evaluated(title, evaluate(name, entry.task, **same | settings))
