"""A report's figures: scores with their intervals, differences, baselines and warnings, and a run's learning curves."""

from collections.abc import Collection, Iterator, Sequence
from math import isfinite
from typing import Any

import numpy as np

from gela_envs import Metric, Task
from gela_envs.scoring.results import not_flown
from gela_tools.report.entries import Entry
from gela_training import ValidationConfig
from gela_training.evaluation.evaluate import evaluate
from gela_training.experiments import intervals
from gela_training.experiments.sources import score_array
from gela_training.runs.run import Run

_SHOWN = ("gp", "sr", "sr_ref", "spl", "spl_ref", "osr", "rgs", "rgspl", "rgspl_ref", "ndtw", "sdtw", "ne", "tl")
_NOT_FOR_BASELINES = ("wrappers", "shuffle_instructions", "blank_pixels", "plan_round_obstacles", "max_objects")
_CURVE_POINTS = 120


def score_tables(entries: Sequence[Entry], baselines: Sequence[Entry], shared: Sequence[str]) -> dict[str, Any]:
    """Returns the tables of scores on the `shared` episodes. A baseline is scored on those of them that it has.

    Every number is text, rounded here and only here, so that it reads as it does in the terminal.
    """
    first, task, options = entries[0], entries[0].task, entries[0].world.options
    metrics = shown_metrics(task, {name for entry in entries for name in entry.attempts[0].metrics})
    rows = [_row(entry, "entry", shared, metrics) for entry in entries]
    for entry in baselines:
        ids = [name for name in shared if name in entry.by_id] or sorted(entry.by_id)
        rows.append(_row(entry, "baseline", ids, metrics))
    for method, row in task.published_scores(options.whole().split, options.data).items():
        cells = [{"value": f"{row[one.name] * one.scale:.1f}"} if one.name in row else {} for one in metrics]
        rows.append({"name": f"{method}, published", "kind": "published", "episodes": None, "cells": cells})
    paths, differences = task.paths(first.world, shared), []
    for entry in entries[1:]:
        found = intervals.difference(_values(first, shared, metrics), _values(entry, shared, metrics), paths)
        differences.append({"name": f"{entry.name} − {first.name}", "cells": list(_difference_cells(found, metrics))})
    headings = [{"heading": one.heading, "meaning": one.meaning} for one in metrics]
    return {"metrics": headings, "rows": rows, "differences": differences}


def usual_baselines(entries: Sequence[Entry]) -> tuple[list[Entry], str]:
    """Returns the baselines, and a sentence on their rules. They run in the first policy's world, without what was
    changed for it. A result file does not record its world, so its world is used only if there is no policy.
    """
    entry = next((each for each in entries if each.policy), entries[0])
    options, task = entry.world.options, entry.task
    same = {name: getattr(options, name) for name in options.names() if name not in _NOT_FOR_BASELINES}
    found = [
        Entry.evaluated(title, evaluate(name, task, **same | settings))
        for title, (name, settings) in task.report_baselines().items()
    ]
    rules = " and ".join(f"{name}={value}" for name, value in options.scoring_rules.items() if value is not None)
    whose = f", as {entry.name} does" if entry.policy else ""
    return found, f"The baselines run with {rules}{whose}." if found and rules else ""


def notices(entries: Sequence[Entry], shared: Sequence[str]) -> Iterator[str]:
    """Yields what a reader must know before trusting the scores of one split's entries on the `shared` episodes."""
    if any(len(entry.attempts) > len(shared) for entry in entries):
        sizes = ", ".join(f"{entry.name} has {len(entry.attempts):,}" for entry in entries)
        episodes = f"{len(shared):,} episode{'s' * (len(shared) > 1)}"
        yield f"The sources share {episodes}: {sizes}. Scores, differences and outcomes are of the shared ones only."
    for entry in entries:
        attempts = [seed.by_id[name] for seed in entry.seeds for name in shared]
        if lost := len(not_flown(attempts)):
            whose = f"{entry.name}, over {len(entry.seeds)} seeds" if entry.other_seeds else entry.name
            yield (
                f"{whose}: {lost:,} of {len(attempts):,} episodes could not be flown, because the simulator failed. "
                "They count as failures, scored where they stood."
            )


def shown_metrics(task: Task, names: Collection[str]) -> list[Metric]:
    """Returns the metrics to show, with the headline first and the task's own last."""
    usual = [name for name in _SHOWN if name != "sr_ref" or "sr" not in names]
    order = dict.fromkeys([task.headline, *usual, *(metric.name for metric in task.metrics)])
    return [task.metric(name) for name in order if name in names]


def _values(entry: Entry, ids: Sequence[str], metrics: Sequence[Metric]) -> np.ndarray:
    return score_array([seed.attempts for seed in entry.seeds], ids, [one.name for one in metrics])


def _row(entry: Entry, kind: str, ids: Sequence[str], metrics: Sequence[Metric]) -> dict[str, Any]:
    values, cells = _values(entry, ids, metrics), []
    found = intervals.mean(values, entry.task.paths(entry.world, ids))
    for metric, value, low, high, _ in zip(metrics, *found, strict=True):
        ends = np.clip([low, high], 0, 1) if metric.unit == "rate" and 0 <= value <= 1 else (low, high)
        cells.append(_cell(metric, "z.1f", value, *ends))
    return {"name": entry.name, "kind": kind, "seeds": len(values), "episodes": len(ids), "cells": cells}


def _difference_cells(found: intervals.Estimate, metrics: Sequence[Metric]) -> Iterator[dict[str, Any]]:
    for metric, value, low, high, p in zip(metrics, *found, strict=True):
        tested = {"p": "p < 0.001" if p < 0.001 else f"p = {p:.3f}", "clear": bool(low > 0 or high < 0)}
        yield _cell(metric, "+z.1f", value, low, high) | (tested if isfinite(p) else {})


def _cell(metric: Metric, form: str, value: float, low: float, high: float) -> dict[str, Any]:
    """Returns a value and its interval, where they can be estimated. An interval of no width is not shown."""
    mean, *ends = (format(each * metric.scale, form) for each in (value, low, high))
    cell = {"value": mean} if isfinite(value) else {}
    return cell | ({"interval": " to ".join(ends)} if high - low > 1e-9 else {})


def charts(run: Run, task: Task) -> list[dict[str, Any]]:
    """Returns charts of the loss and of the validation scores, with a line for each stage."""
    curves = run.read_curves()
    losses: dict[str, dict[int, float]] = {}
    for tag, points in curves.items():
        stage, is_loss, _ = tag.partition("/loss/")
        for step, value in points if is_loss else ():
            losses.setdefault(stage, {})[step] = losses.get(stage, {}).get(step, 0) + value
    found = [{"title": "Loss", "lines": {stage: _smoothed(sorted(steps.items())) for stage, steps in losses.items()}}]
    validated = {tag.removeprefix("validation/"): curves[tag] for tag in curves if tag.startswith("validation/")}
    about = _validated_on(run.read_config().validation)
    for metric in shown_metrics(task, validated)[:2]:
        lines = {
            stage: [(step, value * metric.scale) for step, value in validated[metric.name] if step in steps]
            for stage, steps in losses.items()
        }
        smoothed = {stage: _smoothed(points) for stage, points in lines.items() if points}
        found.append({"title": f"Validation {metric.heading}", "about": about, "lines": smoothed})
    return [chart for chart in found if chart["lines"]]


def _validated_on(config: ValidationConfig) -> str:
    held_out = config.held_out_scenes
    where = f"{held_out} held-out training scene{'s' * (held_out > 1)}" if held_out else config.split
    return f"on {where}" + (f", at most {config.episodes:,} episodes" if config.episodes else "")


def _smoothed(points: Sequence[tuple[int, float]]) -> list[list[float]]:
    parts = np.array_split(np.array(points), min(len(points), _CURVE_POINTS))
    return [part.mean(axis=0).round(3).tolist() for part in parts]
