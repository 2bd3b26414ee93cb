"""A split in numbers."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gela_envs.aerial.actions import ACTIONS, NAMES
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.gel import count_labels
from gela_envs.indoor.metrics import length
from gela_envs.indoor.views import VIEW_HEADINGS, direction, wrap

_WAYS = ("ahead", "right", "back", "left")  # quarters of the circle


def summarise(dataset: Dataset | AerialDataset, labels: Path | None = None) -> dict[str, Any]:
    """The counts of GELA's Table 1; with goals, also the reference paths' lengths and the shares of their actions."""
    found: dict[str, Any] = _flights(dataset) if isinstance(dataset, AerialDataset) else _walks(dataset)
    words = np.array([len(text.split()) for text in dataset.texts])
    counts = {"scenes": found.pop("scenes"), "paths": found.pop("paths"), "instructions": len(words)}
    return (
        counts
        | (count_labels(labels) if labels else {})
        | {"words": _spread(words)}
        | (found if dataset.labelled else {})
    )


def _flights(dataset: AerialDataset) -> dict[str, Any]:
    paths = [dataset.flight(episode).reference[:, :3] for episode in dataset.first_episodes]
    return {
        "scenes": len(set(dataset.scenes.tolist())),
        "paths": len(paths),
        "length_m": _spread([np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in paths]),
        "steps": _spread(list(map(len, paths))),
        "actions": _shares(
            dict(zip(NAMES, np.bincount(dataset.actions.values, minlength=ACTIONS).tolist(), strict=True))
        ),
    }


def _walks(dataset: Dataset) -> dict[str, Any]:
    """A move is ahead, right, back or left of the way that the agent came."""
    in_r2r = dataset.task == "r2r"
    paths = {name.rpartition("_")[0] if in_r2r else name: episode for episode, name in enumerate(dataset.ids)}
    lengths, steps, moves = [], [], Counter(dict.fromkeys(_WAYS, 0) | {"stop": len(paths)})
    for episode in paths.values():
        building, nodes = dataset.building_of(episode), dataset.episodes.references.row(episode)
        headings = direction(np.diff(building.positions[nodes], axis=0))[0]
        turns = wrap(np.diff(headings, prepend=VIEW_HEADINGS[dataset.episodes.start_views[episode]]))
        moves.update(_WAYS[quarter] for quarter in np.rint(turns / (np.pi / 2)).astype(int).tolist())
        lengths.append(length(building.distances, nodes))
        steps.append(len(nodes))
    spreads = {"length_m": _spread(lengths), "steps": _spread(steps)}
    return {"scenes": len(dataset.scans), "paths": len(paths), **spreads, "actions": _shares(moves)}


def _spread(values: Any) -> dict[str, float]:
    return {"min": float(np.min(values)), "mean": float(np.mean(values)), "max": float(np.max(values))}


def _shares(counts: dict[str, int]) -> dict[str, float]:
    return {name: count / sum(counts.values()) for name, count in counts.items() if any(counts.values())}
