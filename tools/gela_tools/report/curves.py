"""A run's learning curves, as a report draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gela_envs import Task
from gela_tools.report.scores import shown_metrics
from gela_training import ValidationConfig
from gela_training.runs.run import Run

_POINTS = 120


def charts(run: Run, task: Task) -> list[dict[str, Any]]:
    """The loss and the validation scores, with a line for each stage."""
    curves, losses = run.read_curves(), dict[str, dict[int, float]]()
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
    return [part.mean(axis=0).round(3).tolist() for part in np.array_split(np.array(points), min(len(points), _POINTS))]
