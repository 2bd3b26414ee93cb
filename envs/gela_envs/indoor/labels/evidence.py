"""What is known to be in sight of each viewpoint: from REVERIE's boxes, captions of the views, or LangNav's boxes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gela_core import InputError
from gela_envs.contracts.landmarks import Box
from gela_envs.indoor.data.captions import DIRECTIONS, LEVELS, View, read_captions, read_views
from gela_envs.indoor.data.views import VIEW_SIZE, VIEW_STEP, box_around, direction, view_rays
from gela_envs.indoor.houses.scenery import described_root
from gela_envs.indoor.labels import Evidence
from gela_envs.indoor.objects.boxes import Boxes, read_boxes
from gela_envs.language.phrases import noun_phrases

_SURE = 0.5  # the least confidence of a detection
_SAME_THING = np.cos(np.radians(15))  # between the middles of two detections
_ALL_AROUND = ("wall", "floor", "ceiling", "house", "home")  # indoors, these tell no direction from another


class KnownLandmark(NamedTuple):
    names: tuple[str, ...]  # all that it is called
    box: Box
    weight: float  # from 0 to 1: how large it appears, or how many captions agree on it


def landmark_names(text: str) -> dict[tuple[int, int], str]:
    """Returns the phrases that could name something indoors, in lower case, by their characters from and to."""
    spans = noun_phrases(text, selectors=False)  # no caption tells which door is the second
    names = {(start, end): " ".join(text[start:end].lower().split()) for start, end in spans}
    return {span: name for span, name in names.items() if name.split()[-1].removesuffix("s") not in _ALL_AROUND}


def evidence_folder(data: str | Path | None, evidence: Evidence) -> Path:
    folder = (described_root() if data is None else Path(data).expanduser()) / "R2R" / evidence
    if not folder.is_dir():
        raise InputError(
            f"{folder} does not exist. Labels from {evidence} need a {{scan}}.json there; see docs/data.md."
        )
    return folder


def read_landmarks(path: Path, evidence: Evidence) -> dict[str, list[KnownLandmark]]:
    """Returns the landmarks at each viewpoint of one scan."""
    if evidence == "captions":
        return {viewpoint: list(_mentioned(captions)) for viewpoint, captions in read_captions(path)}
    if evidence == "views":
        return {viewpoint: list(_detected(views)) for viewpoint, views in read_views(path)}
    return {viewpoint: list(map(_outlined, objects.values())) for viewpoint, objects in read_boxes(path).items()}


def _outlined(thing: Boxes) -> KnownLandmark:
    """Outlines a thing by the middles of its boxes' sides. A tilted view sees it askew, so the corners overshoot."""
    x, y, width, height = np.array(thing.bbox2d).T[..., None]
    columns, rows = x + width * np.array([0, 0.5, 1, 0.5]), y + height * np.array([0.5, 0, 0.5, 1])
    rays = view_rays(np.array(thing.visible_pos)[:, None], columns, rows)
    share = float((width * height).max()) / np.prod(VIEW_SIZE)
    name = " ".join(thing.name.replace("#", " ").lower().split())
    return KnownLandmark((name,), box_around(*direction(rays.reshape(-1, 3))), min(4 * share, 1) ** 0.5)


def _detected(views: list[View]) -> Iterator[KnownLandmark]:
    """Yields each thing once, though views overlap. A box joins a surer one of its name whose middle is near."""
    sure = [(number, each) for number, view in enumerate(views) for each in view.detections if each.confidence >= _SURE]
    things: list[tuple[Boxes, np.ndarray, float]] = []  # each with the direction of its middle, and its confidence
    for number, found in sorted(sure, key=lambda each: -each[1].confidence):
        low, high = np.split(found.corners, 2)
        middle = view_rays([number], *((low + high) / 2)[:, None])[0]
        middle /= np.linalg.norm(middle)
        same = next((each for each, way, _ in things if each.name == found.name and way @ middle > _SAME_THING), None)
        if same is None:
            same = Boxes([], [], found.name)
            things.append((same, middle, found.confidence))
        same.visible_pos.append(number)
        same.bbox2d.append((low[0], low[1], high[0] - low[0], high[1] - low[1]))
    for thing, _, confidence in things:
        landmark = _outlined(thing)
        yield landmark._replace(weight=landmark.weight * confidence)


def _mentioned(captions: list[str]) -> Iterator[KnownLandmark]:
    """Yields what captions name. Those of neighbouring directions that name one kind of thing see the same one."""
    cells: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    for number, caption in enumerate(captions):
        for name in landmark_names(caption).values():
            cells[name.split()[-1].removesuffix("s")][divmod(number, len(LEVELS))] = name
    for named in cells.values():
        for columns in _runs({column for column, _ in named}):
            seen = {cell: name for cell, name in named.items() if cell[0] in columns}
            rows, step = [row - 1 for _, row in seen], 2 * np.pi / DIRECTIONS
            headings = step * (columns[0] - 0.5 + np.linspace(0, len(columns), 2 * len(columns) + 1))
            box = box_around(headings, VIEW_STEP * np.array([min(rows) - 0.5, max(rows) + 0.5]))
            yield KnownLandmark(tuple(sorted(set(seen.values()))), box, min(len(seen) / 4, 1) ** 0.5)


def _runs(columns: set[int]) -> Iterator[list[int]]:
    """Yields each stretch of up to three neighbouring directions round the circle, since a room is all around."""
    for first in sorted(columns):
        run = [first]
        while len(run) < 3 and (following := (run[-1] + 1) % DIRECTIONS) in columns:
            run.append(following)
        if len(run) == 3 or (first - 1) % DIRECTIONS not in columns:
            yield run
