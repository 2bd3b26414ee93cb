"""What is known to be in sight of each viewpoint: from REVERIE's object boxes, or from captions of the views."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gela_core import InputError
from gela_envs.indoor.boxes import box_around
from gela_envs.indoor.captions import DIRECTIONS, LEVELS, read_captions
from gela_envs.indoor.houses.scenery import described_root
from gela_envs.indoor.labelling import Evidence
from gela_envs.indoor.labelling.phrases import landmark_phrases
from gela_envs.indoor.objects.boxes import Boxes, read_boxes
from gela_envs.indoor.views import VIEW_SIZE, VIEW_STEP, direction, view_rays
from gela_envs.landmarks import Box


class Landmark(NamedTuple):
    names: tuple[str, ...]  # all that it is called
    box: Box
    weight: float  # from 0 to 1: how large it appears, or how many captions agree on it


def evidence_folder(data: str | Path | None, evidence: Evidence) -> Path:
    folder = (described_root() if data is None else Path(data).expanduser()) / "R2R" / evidence
    if not folder.is_dir():
        raise InputError(
            f"{folder} does not exist. Labels from {evidence} need a {{scan}}.json there; see docs/data.md."
        )
    return folder


def read_landmarks(path: Path, evidence: Evidence) -> dict[str, list[Landmark]]:
    """Those of each viewpoint of one scan."""
    if evidence == "captions":
        return {viewpoint: list(_mentioned(captions)) for viewpoint, captions in read_captions(path)}
    return {viewpoint: list(map(_outlined, objects.values())) for viewpoint, objects in read_boxes(path).items()}


def _outlined(thing: Boxes) -> Landmark:
    """A tilted view sees an upright thing askew, so the middles of a box's sides lie nearer to it than its corners."""
    x, y, width, height = np.array(thing.bbox2d).T[..., None]
    columns, rows = x + width * np.array([0, 0.5, 1, 0.5]), y + height * np.array([0.5, 0, 0.5, 1])
    rays = view_rays(np.array(thing.visible_pos)[:, None], columns, rows)
    share = float((width * height).max()) / np.prod(VIEW_SIZE)
    name = " ".join(thing.name.replace("#", " ").lower().split())
    return Landmark((name,), box_around(*direction(rays.reshape(-1, 3))), min(4 * share, 1) ** 0.5)


def _mentioned(captions: list[str]) -> Iterator[Landmark]:
    """Captions of neighbouring directions that name the same kind of thing are taken to see one thing."""
    cells: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    for number, caption in enumerate(captions):
        for phrase in landmark_phrases(caption):
            cells[phrase.words[-1].removesuffix("s")][divmod(number, len(LEVELS))] = phrase.text
    for named in cells.values():
        for columns in _runs({column for column, _ in named}):
            seen = {cell: name for cell, name in named.items() if cell[0] in columns}
            rows, step = [row - 1 for _, row in seen], 2 * np.pi / DIRECTIONS
            headings = step * (columns[0] - 0.5 + np.linspace(0, len(columns), 2 * len(columns) + 1))
            box = box_around(headings, VIEW_STEP * np.array([min(rows) - 0.5, max(rows) + 0.5]))
            yield Landmark(tuple(sorted(set(seen.values()))), box, min(len(seen) / 4, 1) ** 0.5)


def _runs(columns: set[int]) -> Iterator[list[int]]:
    """Neighbouring directions round the circle, in every stretch of at most three. A room is all around."""
    for first in sorted(columns):
        run = [first]
        while len(run) < 3 and (following := (run[-1] + 1) % DIRECTIONS) in columns:
            run.append(following)
        if len(run) == 3 or (first - 1) % DIRECTIONS not in columns:
            yield run
