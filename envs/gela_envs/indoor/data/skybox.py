"""Matterport3D's skyboxes, and the 36 views that MatterSim renders from them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gela_core import InputError
from gela_core.reading import read_records
from gela_envs.indoor.data.graph import Viewpoint
from gela_envs.indoor.data.views import FOCAL, VIEW_SIZE, VIEWS, view_axes

_WIDTH, _HEIGHT = VIEW_SIZE
_FACE = 512  # published features were made from faces of this size
# For each face, in the skybox's frame (x right, y down, z into face 3): the way it looks, its right, and its down.
_X, _Y, _Z = np.eye(3, dtype=np.float32)
FACES = np.array([(-_Y, -_X, -_Z), (-_Z, -_X, _Y), (-_X, _Z, _Y), (_Z, _X, _Y), (_X, -_Z, _Y), (_Y, -_X, _Z)])


def skybox_files(scans: Path, scan: str, viewpoint: str) -> list[Path]:
    """Returns the file of the strip that MatterSim reads, or else those of the six faces."""
    folder = scans / scan / "matterport_skybox_images"
    strip = [folder / f"{viewpoint}_skybox_small.jpg"]
    faces = [folder / f"{viewpoint}_skybox{face}_sami.jpg" for face in range(len(FACES))]
    for files in (strip, faces):
        if all(path.is_file() for path in files):
            return files
    absent = next(path for path in faces if not path.is_file())
    raise InputError(f"{folder} has neither {strip[0].name} nor {absent.name}. Unzip the scan's skybox images there.")


class Panorama(NamedTuple):
    scan: str
    viewpoint: str
    files: list[Path]
    rotation: np.ndarray


def find_panoramas(scans: Path, connectivity: Path, only: Sequence[str] = ()) -> list[Panorama]:
    """Returns every included viewpoint of the folder's scans. A missing file is found now, and not hours in."""
    names = only or sorted(path.parent.name for path in scans.glob("*/matterport_skybox_images"))
    if not names:
        raise InputError(f"{scans} has no {{scan}}/matterport_skybox_images. Give Matterport3D's v1/scans folder.")
    panoramas = []
    for scan in names:
        for _, each in read_records(connectivity / f"{scan}_connectivity.json", Viewpoint, "a connectivity file"):
            if each.included:
                files = skybox_files(scans, scan, str(each.image_id))
                panoramas.append(Panorama(scan, str(each.image_id), files, np.reshape(each.pose, (4, 4))[:3, :3]))
    return panoramas


def read_skybox(files: list[Path]) -> np.ndarray:
    """Returns the six faces side by side, in RGB."""
    faces, pictures = len(FACES) // len(files), []
    for path in files:
        picture = cv2.imread(str(path), cv2.IMREAD_COLOR)
        if picture is None or picture.shape[1] != faces * picture.shape[0]:
            raise InputError(f"{path} is not a picture of {faces} square face(s) side by side. Download it again.")
        pictures.append(cv2.resize(picture, (faces * _FACE, _FACE), interpolation=cv2.INTER_AREA))
    return cv2.cvtColor(np.hstack(pictures), cv2.COLOR_BGR2RGB)


def render_views(strip: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Returns the views as (36, 480, 640, 3). `rotation` turns the skybox's frame into the world's, and may tilt."""
    cameras = ((np.array(view_axes(view)) @ rotation).astype(np.float32) for view in range(VIEWS))
    return np.stack([_sampled(strip, _camera_rays(), camera, _WIDTH) for camera in cameras])


def render_panorama(strip: np.ndarray, rotation: np.ndarray, width: int, first_heading_rad: float = 0) -> np.ndarray:
    """Returns (width / 2, width, 3): all headings from left to right, and all elevations from the top down."""
    rows, columns = (np.indices((width // 2, width)).reshape(2, -1) + 0.5) * 2 * np.pi / width
    heading, elevation = first_heading_rad + columns, np.pi / 2 - rows
    rays = np.stack([np.sin(heading) * np.cos(elevation), np.cos(heading) * np.cos(elevation), np.sin(elevation)], 1)
    return _sampled(strip, rays.astype(np.float32), rotation.astype(np.float32), width)


def _sampled(strip: np.ndarray, rays: np.ndarray, axes: np.ndarray, width: int) -> np.ndarray:
    """Returns what rays (pixels, 3) hit. They are given along `axes`, whose rows are in the skybox's frame."""
    size, face = len(strip), (rays @ (axes @ FACES[:, 0].T)).argmax(axis=1)
    along = np.empty((len(face), 3), np.float32)  # each ray along its face's three axes
    for number in np.flatnonzero(np.bincount(face)):
        np.copyto(along, rays @ (axes @ FACES[number].T), where=(face == number)[:, None])
    # Clamping keeps the samples at a face's edge out of the next face in the strip.
    at = ((along[:, 1:] / along[:, :1] + 1) * (size / 2) - 0.5).clip(0, size - 1)
    at[:, 0] += face * size
    x, y = at.T.reshape(2, -1, width)
    return cv2.remap(strip, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@cache
def _camera_rays() -> np.ndarray:
    """Returns each pixel's ray, as (pixels, 3): forward, right and up."""
    rows, columns = np.indices((_HEIGHT, _WIDTH)).reshape(2, -1) + 0.5
    return np.stack([np.full_like(rows, FOCAL), columns - _WIDTH / 2, _HEIGHT / 2 - rows], axis=1, dtype=np.float32)
