"""The built-in houses as the real buildings are published besides their graphs: object boxes, captions, skyboxes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gela_core.cache import cached
from gela_core.files import replacing, write_json
from gela_envs.indoor.data.captions import DIRECTIONS, LEVELS
from gela_envs.indoor.data.skybox import FACES
from gela_envs.indoor.data.views import FOCAL, VIEW_SIZE, VIEW_STEP, VIEWS, direction, view_axes, wrap
from gela_envs.indoor.houses import VERSION, built_in_root
from gela_envs.indoor.houses.plan import ROOMS, Thing, build_house
from gela_envs.indoor.houses.sight import Sight, panorama_angles
from gela_envs.indoor.houses.writer import SKYBOX_TO_WORLD

_CAPTIONED_OBJECTS = 2  # a caption names the largest, and then the room
_FACE = 256
_RGB = {
    "red": (200, 30, 30),
    "blue": (40, 70, 200),
    "green": (40, 150, 60),
    "yellow": (235, 215, 40),
    "white": (250, 250, 250),
    "black": (20, 20, 20),
    "purple": (130, 40, 170),
    "orange": (240, 135, 20),
}


def built_in_scans() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (built_in_root() / "R2R" / "connectivity").iterdir())


def described_root() -> Path:
    """Returns a folder with every house's `R2R/objects` and `R2R/captions`, which is generated on first use."""

    def generate(root: Path) -> None:
        for scan in built_in_scans():
            house = build_house(scan)
            sight, viewpoints = Sight(house), house.building().viewpoints
            for kind, describe in (("objects", object_boxes), ("captions", _captions)):
                write_json(root / "R2R" / kind / f"{scan}.json", dict(zip(viewpoints, describe(sight), strict=True)))

    return cached("house-scenery", VERSION, generate)


def house_panoramas(scan: str, width: int) -> np.ndarray:
    """Returns a house's panoramas as (viewpoints, width / 2, width, 3), from heading 0, in the skyboxes' colours."""
    sight = Sight(build_house(scan), columns=width)
    return _palette(sight)[np.asarray(sight.panoramas)].transpose(0, 2, 1, 3)


def write_skyboxes(scans: Path, scan: str) -> None:
    """Writes a house's skyboxes in flat colours, with a pale one for each kind of room."""
    house = build_house(scan)
    sight = Sight(house, columns=4 * _FACE)
    palette = _palette(sight)
    down, right = (np.indices((_FACE, _FACE))[..., None, None] + 0.5) / _FACE * 2 - 1
    rays = (FACES[:, 0] + right * FACES[:, 1] + down * FACES[:, 2]).transpose(0, 2, 1, 3).reshape(_FACE, -1, 3)
    headings, elevations = direction(rays @ SKYBOX_TO_WORLD.T)
    columns = (headings / np.pi * 2 * _FACE).astype(int) % (4 * _FACE)
    rows = ((0.5 - elevations / np.pi) * 2 * _FACE).astype(int)
    for viewpoint, panorama in zip(house.building().viewpoints, sight.panoramas, strict=True):
        with replacing(scans / scan / "matterport_skybox_images" / f"{viewpoint}_skybox_small.jpg") as scratch:
            scratch.write_bytes(cv2.imencode(".jpg", palette[panorama[columns, rows]][..., ::-1])[1].tobytes())


def _palette(sight: Sight) -> np.ndarray:
    return np.array([*map(_colour, sight.things), (0, 0, 0)], np.uint8)


def _colour(thing: Thing) -> tuple[int, ...]:
    if thing.sort == "room":
        return tuple(150 + 50 * (ROOMS.index(thing.name) >> bit & 1) for bit in range(3))
    return _RGB[thing.colour] if thing.colour else (120, 85, 50)


def object_boxes(sight: Sight) -> Iterator[dict[int, dict[str, Any]]]:
    """Yields each viewpoint's boxes as REVERIE has them: kinds without their colours, and no rooms."""
    headings, elevations = np.meshgrid(*panorama_angles(), indexing="ij")
    rays = np.stack([np.sin(headings), np.cos(headings), np.tan(elevations)], axis=-1).reshape(-1, 3)
    forward, right, up = (axis @ rays.T for axis in view_axes(np.arange(VIEWS)))
    points = np.stack([right, -up], axis=-1) * FOCAL / np.maximum(forward, 1e-9)[..., None] + np.divide(VIEW_SIZE, 2)
    inside = ((points >= 0) & (points <= VIEW_SIZE)).all(axis=-1, keepdims=True)
    for panorama in sight.panoramas.reshape(len(sight.panoramas), -1):
        found = {}
        for number in np.unique(panorama[panorama < len(sight.things)]).tolist():
            if sight.things[number].sort != "room":
                shown, at = inside[:, panorama == number], points[:, panorama == number]
                low, high = np.where(shown, at, np.inf).min(axis=1), np.where(shown, at, -np.inf).max(axis=1)
                views = np.flatnonzero((high > low).all(axis=1))
                boxes = np.hstack([low[views], high[views] - low[views]]).round().astype(int).tolist()
                found[number] = {"name": sight.things[number].name, "visible_pos": views.tolist(), "bbox2d": boxes}
        yield found


def _captions(sight: Sight) -> Iterator[list[str]]:
    """Yields each viewpoint's captions as NavGPT has them, but never mistaken."""
    headings, elevations = panorama_angles()
    step = 2 * np.pi / DIRECTIONS
    columns = [np.abs(wrap(headings - step * number)) < step / 2 for number in range(DIRECTIONS)]
    rows = {level: np.abs(elevations - VIEW_STEP * (row - 1)) < VIEW_STEP / 2 for row, level in enumerate(LEVELS)}
    for panorama in sight.panoramas:
        yield [
            "\n".join(f"{level}: {_caption(sight, panorama[across][:, up])}" for level, up in rows.items())
            for across in columns
        ]


def _caption(sight: Sight, pixels: np.ndarray) -> str:
    counts = np.bincount(pixels.ravel())[: len(sight.things)]
    seen = [sight.things[number] for number in np.argsort(-counts, kind="stable") if counts[number]]
    named = [thing for thing in seen if thing.sort != "room"][:_CAPTIONED_OBJECTS]
    named += [thing for thing in seen if thing.sort == "room"][:2]
    return " and ".join(f"a {' '.join(thing.words)}" for thing in named)
