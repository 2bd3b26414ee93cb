"""From a map's features to a scene: the ground first, then buildings, and then what stands among them."""

from collections import defaultdict
from statistics import median
from zlib import crc32

import numpy as np
from scipy.spatial import KDTree

from gela_sim_bridge.city.terrain import MATERIALS, WALLS
from gela_sim_bridge.maps.canvas import Canvas, Squares, chosen, whole_cells
from gela_sim_bridge.maps.features import MapFeatures, Outline, StreetLinks, along
from gela_sim_bridge.maps.scene import MapScene
from gela_sim_bridge.maps.signs import Signboards
from gela_sim_bridge.simulator import CELL_M

_USUAL_HEIGHT_M = 8.0  # in a map that gives no heights
_TREE_SPACING_CELLS = 6  # in a wood
_CROWN_M, _CROWN_RADIUS_M = (4.0, 8.0), 2.9  # the underside and the top
_LIGHT_M, _CROSSING_RADIUS_M = (6.0, 8.0), 4.0
_STREET_SIDE_M = 30.0  # a long outline has signs only so near a street
_FRONT_RADIUS_M = 4.5
_PASSAGE_M, _PASSAGE_RADIUS_M = 6.0, 6.0  # its height, and half its width


def paint(features: MapFeatures) -> MapScene:
    canvas = Canvas(features.extent)
    lay_ground(canvas, features)
    raise_buildings(canvas, features)
    _open_passages(canvas, features.streets)
    return furnish(canvas, features)


def lay_ground(canvas: Canvas, features: MapFeatures) -> None:
    """Paints parks, water and woods, the smaller over the larger, and then streams, paths and roads."""
    grounds = [(canvas.within(each.rings), each.material) for each in features.grounds]
    for squares, material in sorted(grounds, key=lambda each: -len(each[0][0])):
        canvas.materials[squares] = MATERIALS.index(material)
    for material in ("water", "pavement", "road"):
        lines = defaultdict(list)  # by width
        for strip in features.strips:
            if strip.material == material:
                lines[strip.width_m].append(strip.line)
        for width_m, alike in lines.items():
            canvas.draw_lines(canvas.materials, alike, width_m, MATERIALS.index(material))
    canvas.bases[:] = canvas.materials


def raise_buildings(canvas: Canvas, features: MapFeatures) -> None:
    """Raises each building's parts, and what they leave of its outline. That is only as high as its lowest part.

    A building with no height gets the median of those that have one.
    """
    usual_m = median([each.height_m for each in features.buildings if each.height_m] or [_USUAL_HEIGHT_M])
    buildings = [(each, canvas.within(each.rings)) for each in features.buildings]
    owners = np.full(canvas.shape, -1, np.int32)
    for number, (_, squares) in enumerate(buildings):
        owners[squares] = number

    rest_m = [each.height_m or usual_m for each in features.buildings]
    has_part = np.zeros(canvas.shape, bool)
    for part in features.parts:
        squares = canvas.within(part.rings)
        if not len(squares[0]):
            continue
        owner = int(np.bincount(owners[squares] + 1).argmax()) - 1
        whole = features.buildings[owner] if owner >= 0 else part
        height_m = part.height_m or whole.height_m or usual_m
        _raise(canvas, squares, part._replace(colour=part.colour or whole.colour), height_m, whole)
        is_on_the_roof = owner >= 0 and part.underside_m > (whole.height_m or np.inf) - CELL_M
        if not is_on_the_roof:
            has_part[squares] = True
            if owner >= 0:
                rest_m[owner] = min(rest_m[owner], part.underside_m or height_m)

    for (building, squares), height_m in zip(buildings, rest_m, strict=True):
        _raise(canvas, chosen(squares, ~has_part[squares]), building, height_m, building)


def _raise(canvas: Canvas, squares: Squares, outline: Outline, height_m: float, whole: Outline) -> None:
    """Raises an outline. With no colour, it gets a wall that depends only on the outline of the `whole` building."""
    any_wall = list(WALLS)[crc32(whole.rings[0].round().astype(np.int64).tobytes()) % len(WALLS)]
    material = canvas.material(outline.colour) if outline.colour else MATERIALS.index(any_wall)
    underside_m = whole_cells(outline.underside_m)
    canvas.hang(squares, underside_m, max(whole_cells(height_m), underside_m + CELL_M), material)


def _open_passages(canvas: Canvas, streets: StreetLinks) -> None:
    """Lifts a building off any street that it stands on. Maps often omit that one spans a street, or lies under it."""
    middles = streets.nodes[streets.links].mean(axis=1)
    points = np.concatenate([streets.nodes, middles])
    for point in points[canvas.is_wall(canvas.under(points))]:
        around = canvas.around(point, _PASSAGE_RADIUS_M)
        passage = chosen(around, canvas.is_wall(around))
        canvas.heights_m[passage] = np.maximum(canvas.heights_m[passage], _PASSAGE_M + CELL_M)
        canvas.undersides_m[passage], canvas.bases[passage] = _PASSAGE_M, MATERIALS.index("road")


def furnish(canvas: Canvas, features: MapFeatures) -> MapScene:
    """Adds shop fronts, traffic lights, and trees where there is still room. Returns the scene."""
    signs = _put_up_signs(canvas, features)
    lights = np.reshape(features.lights, (-1, 2))
    lights = lights[features.extent.holds(lights)]
    for point in lights:
        crossing = canvas.around(point, _CROSSING_RADIUS_M)
        canvas.build(chosen(crossing, canvas.heights_m[crossing] == 0), 0, MATERIALS.index("marking"))
    canvas.hang(canvas.under(lights), *_LIGHT_M, MATERIALS.index("yellow"))
    for point in [*features.trees, *_trees_of_woods(canvas)]:
        _plant(canvas, point)
    return MapScene(features.extent, features.credit, canvas.city(), signs, features.streets, lights)


def _trees_of_woods(canvas: Canvas) -> np.ndarray:
    every = _TREE_SPACING_CELLS
    is_wood = (canvas.materials == MATERIALS.index("tree"))[::every, ::every]
    cells = every * np.argwhere(is_wood)
    cells += np.random.default_rng(0).integers(-1, 2, cells.shape)
    return (cells - canvas.in_cells(np.zeros(2))) * CELL_M


def _plant(canvas: Canvas, point: np.ndarray) -> None:
    """Plants a tree, unless it is out of the scene. Its trunk is left out on a road, where a square is too wide."""
    crown = canvas.around(point, _CROWN_RADIUS_M)
    canvas.hang(chosen(crown, canvas.heights_m[crown] == 0), *_CROWN_M, MATERIALS.index("tree"))
    trunk = canvas.under(point)
    is_crown = canvas.undersides_m[trunk] == _CROWN_M[0] and canvas.materials[trunk] == MATERIALS.index("tree")
    if len(crown[0]) and is_crown and canvas.bases[trunk] != MATERIALS.index("road"):
        canvas.undersides_m[trunk], canvas.bases[trunk] = 0, MATERIALS.index("bridge")


def _put_up_signs(canvas: Canvas, features: MapFeatures) -> Signboards:
    """Gives each place in the scene its signs, and colours the ground floor behind them."""
    streets = KDTree(features.streets.nodes)
    places: list[tuple[str, str]] = []
    points, owners = [], []
    for place in features.places:
        inside = place.points[features.extent.holds(place.points)]
        spots = _sign_spots(canvas, inside, streets)
        if place.front:
            for spot in spots:
                front = canvas.around(spot, _FRONT_RADIUS_M)
                canvas.bases[chosen(front, canvas.is_wall(front))] = canvas.material(place.front)
        if spots:
            points += spots
            owners += [len(places)] * len(spots)
            places.append((place.name, place.kind))
    return Signboards(places, np.reshape(points, (-1, 2)), np.array(owners, np.int64))


def _sign_spots(canvas: Canvas, points: np.ndarray, streets: KDTree) -> list[np.ndarray]:
    """Moves each of a place's points that is indoors towards the nearest street, until it is out of doors."""
    if not streets.n or not len(points):
        return list(points)
    gaps_m, nearest = streets.query(points)
    kept = gaps_m <= max(gaps_m.min(), _STREET_SIDE_M)
    spots = []
    for point, street in zip(points[kept], streets.data[nearest[kept]], strict=True):
        way = along(np.array([point, street]), CELL_M / 2)
        outdoors = np.flatnonzero(~canvas.is_wall(canvas.under(way)))
        spots.append(way[outdoors[0]] if len(outdoors) else point)
    return spots
