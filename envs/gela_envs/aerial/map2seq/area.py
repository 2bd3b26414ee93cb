"""map2seq's area as a scene: its streets and places, with invented blocks wherever no map gives the buildings."""

from pathlib import Path

import cv2
import numpy as np

from gela_envs.aerial.map2seq.files import Map2SeqFiles
from gela_sim_bridge.maps import blocks, canvas, painting, tags
from gela_sim_bridge.maps.features import Extent, Ground, MapFeatures, StreetLinks

_MARGIN_M = 100.0  # round the streets
_LEAST_GROUND_M = 8.0  # half the width of a park or a car park whose outline is not known


def build_scene(files: Map2SeqFiles, folder: Path) -> None:
    features = _features(files)
    squares = canvas.Canvas(features.extent)
    is_mapped = np.zeros(squares.shape, bool)
    if files.map:
        from gela_sim_bridge.maps.osm import bounds, read_map  # only this needs the `maps` extra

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
