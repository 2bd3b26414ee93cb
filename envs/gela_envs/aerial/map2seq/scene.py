"""map2seq's area as a scene: its streets and places, with invented blocks wherever no map gives the buildings."""

from pathlib import Path

import cv2
import numpy as np

from gela_core.cache import cached
from gela_core.identity.digests import file_digest
from gela_envs.aerial.map2seq.files import Map2SeqFiles
from gela_sim_bridge.maps.features import Extent, Ground, MapFeatures, StreetLinks

_VERSION = 1  # raise it whenever the same files give another scene
_MARGIN_M = 100.0  # round the streets
_LEAST_GROUND_M = 8.0  # half the width of a park or a car park whose outline is not known


def scene_folder(files: Map2SeqFiles) -> Path:
    """Returns the scene's folder, which is made on first use."""
    key = _VERSION, [file_digest(path) for path in files.of_scene]
    return cached("map2seq-scene", key, lambda folder: _build(files, folder))


def _build(files: Map2SeqFiles, folder: Path) -> None:
    from gela_sim_bridge.maps import blocks, canvas, painting  # slow to import

    features = _features(files)
    squares = canvas.Canvas(features.extent, "pavement")
    is_mapped = np.zeros(squares.shape, bool)
    if files.map:
        from gela_sim_bridge.maps.osm import bounds, read_map

        mapped = read_map(files.map, features.extent)
        covered = bounds(files.map)
        corners = features.extent.metres(covered.degrees(covered.corners))
        is_mapped[squares.within([corners])] = True
        features.buildings, features.parts = mapped.buildings, mapped.parts
        features.strips, features.trees = mapped.strips, mapped.trees
        invented = [each for each in features.grounds if not is_mapped[squares.under(each.rings[0])].any()]
        features.grounds = invented + mapped.grounds
    painting.lay_ground(squares, features)
    painting.raise_buildings(squares, features)
    blocks.fill_blocks(squares, features.streets, is_mapped)
    painting.furnish(squares, features).save(folder)


def _features(files: Map2SeqFiles) -> MapFeatures:
    from gela_sim_bridge.maps import tags

    numbers, degrees = files.nodes()
    extent = Extent.around(degrees, _MARGIN_M)
    extent.require_small(f"The graph in {files.folder}", "Check its latitudes and longitudes.")
    features = MapFeatures(extent, tags.CREDIT, streets=StreetLinks(extent.metres(degrees), files.links(numbers)))
    for each in files.places():
        points = extent.metres(each.degrees)
        if tags.is_light(each.tags):
            features.lights.append(points.mean(axis=0))
        elif place := tags.place(each.tags, points):
            features.places.append(place)
        if material := tags.ground(each.tags):
            features.grounds.append(Ground([_open_ground(points)], material))
    return features


def _open_ground(points: np.ndarray) -> np.ndarray:
    """Returns a ring round the known points of an outline, wide enough to open on to the street."""
    square = _LEAST_GROUND_M * np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
    return cv2.convexHull((points[:, None] + square).reshape(-1, 2).astype(np.float32))[:, 0]
