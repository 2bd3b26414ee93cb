"""A task for each instruction at each viewpoint of its path, and the labelling config that shows them."""

import ast
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from gela_core import InputError
from gela_core.cache import digest
from gela_core.files import replacing
from gela_core.reading import read_records
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.skybox import find_panoramas, read_skybox, render_panorama
from gela_envs.indoor.data.views import VIEW_HEADINGS, direction
from gela_envs.pictures.panels import as_jpeg

_LABELS = "\n".join(f'    <Label value="Landmark {number}"/>' for number in range(1, 10))
CONFIG = f"""<View>
  <Header value="Mark each phrase that names something in this panorama, and box that thing with the same label."/>
  <Text name="hint" value="$hint"/>
  <Labels name="phrase" toName="text">
{_LABELS}
  </Labels>
  <Text name="text" value="$text" granularity="word"/>
  <RectangleLabels name="landmark" toName="image" canRotate="false">
{_LABELS}
  </RectangleLabels>
  <Image name="image" value="$image" width="100%" maxWidth="100%" zoom="true"/>
</View>
"""
_MARK = (226, 96, 32)
_LONGEST_CHUNKS = 20_000  # characters


class _FineGrained(msgspec.Struct):
    """A record of Fine-Grained R2R: each instruction's parts, and each part's first and last viewpoint, from 1."""

    path_id: int | str
    new_instructions: str | list[list[list[str]]]  # published as the text of a Python list
    chunk_view: list[list[tuple[int, int]]]


def read_sub_instructions(path: Path) -> dict[str, list[tuple[str, int, int]]]:
    """Returns each episode's parts, as their text and their first and last viewpoint."""
    found = {}
    for number, record in read_records(path, _FineGrained, "a Fine-Grained R2R file"):
        try:
            parts = record.new_instructions
            parts = ast.literal_eval(parts[:_LONGEST_CHUNKS]) if isinstance(parts, str) else parts
            instructions = msgspec.convert(parts, list[list[list[str]]])
            for index, (chunks, spans) in enumerate(zip(instructions, record.chunk_view, strict=True)):
                pairs = zip(chunks, spans, strict=True)
                found[f"{record.path_id}_{index}"] = [(" ".join(words), first, last) for words, (first, last) in pairs]
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, msgspec.ValidationError):
            raise InputError(
                f"{path}, record {number}: `new_instructions` does not match `chunk_view`. Mend it."
            ) from None
    return found


def studio_tasks(
    dataset: Dataset,
    episodes: Sequence[int],
    scans: Path,
    out: Path,
    width: int,
    parts: dict[str, list[tuple[str, int, int]]],
) -> Iterator[dict[str, Any]]:
    """Writes each panorama into `out`/images as it goes: centred on the next move, which an arrow marks."""
    for number, some in groupby(sorted(episodes, key=dataset.episodes.buildings.item), dataset.episodes.buildings.item):
        building = dataset.buildings[number]
        panoramas = find_panoramas(scans, dataset.root / "R2R/connectivity", [building.scan])
        skyboxes = {each.viewpoint: each for each in panoramas}
        for episode in some:
            nodes, name = dataset.episodes.references.row(episode), dataset.ids[episode]
            headings, elevations = direction(np.diff(building.positions[nodes], axis=0))
            at_goal = headings[-1] if len(headings) else VIEW_HEADINGS[dataset.episodes.start_views[episode]]
            facing = [*headings, at_goal]
            for step, node in enumerate(nodes.tolist()):
                skybox, left = skyboxes[building.viewpoints[node]], float(facing[step] - np.pi) % (2 * np.pi)
                rise = elevations[step] if step < len(elevations) else None
                image = f"images/{digest((skybox[:2], left, rise))}.jpg"
                if not (out / image).exists():
                    _write(out / image, render_panorama(read_skybox(skybox.files), skybox.rotation, width, left), rise)
                said = " / ".join(words for words, first, last in parts.get(name, ()) if first <= step + 1 <= last)
                hint = f"Viewpoint {step + 1} of {len(nodes)}{', the goal' * (rise is None)}. {said}".strip()
                shown = {"image": f"/data/local-files/?d={image}", "text": dataset.texts[episode], "hint": hint}
                yield {"data": shown | {"instr_id": name, "step": step, "left_heading_rad": left}}


def _write(path: Path, picture: np.ndarray, elevation_rad: float | None) -> None:
    if elevation_rad is not None:
        height, width, _ = picture.shape
        y = round((0.5 - elevation_rad / np.pi) * height)
        tail, tip = (width // 2, y + height // 6), (width // 2, y)
        for colour, thickness in (((255, 255, 255), width // 150 + 2), (_MARK, width // 300 + 1)):
            cv2.arrowedLine(picture, tail, tip, colour, thickness, cv2.LINE_AA, tipLength=0.3)
    with replacing(path) as scratch:
        scratch.write_bytes(as_jpeg(picture))
