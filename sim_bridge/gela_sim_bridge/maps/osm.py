"""Reading an OpenStreetMap file.

Files are taken as people save them: ways may come before their nodes, as Overpass writes them; ids may be negative, as
JOSM's are; and a relation may lack members. osmium's own assembly of areas takes none of those, so shapely joins rings.
"""

import bz2
import gzip
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import osmium
import shapely

from gela_core.errors import InputError
from gela_sim_bridge.maps import tags as meanings
from gela_sim_bridge.maps.features import Extent, Ground, MapFeatures, StreetLinks, Strip, along
from gela_sim_bridge.maps.tags import Tags

LARGEST_FILE_BYTES = 10**9
_FORMATS = {".osm": "osm", ".xml": "osm", ".bz2": "osm.bz2", ".gz": "osm.gz", ".pbf": "pbf"}
_UNPACKERS: dict[str, Any] = {".bz2": bz2.open, ".gz": gzip.open}
_NODE_SPACING_M, _SIGN_SPACING_M = 10.0, 10.0
_BUILDING_REACH_M, _REACH_M = 500.0, 5000.0  # a way whose first node is farther from the scene is not in it
_NODES_AT_ONCE = 10_000
_NARROW = "Choose a part of it with --box or --centre."


class _Relation(NamedTuple):
    tags: Tags
    outer: list[int]  # ways
    inner: list[int]


def bounds(path: Path) -> Extent:
    """Returns the area that a file says it covers, or else that of its nodes. It stops early if that is too large."""
    with _reading(path) as file:
        box = osmium.FileProcessor(file, osmium.osm.NOTHING).header.box()
        if box.valid():
            return Extent.of_box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)
        degrees: list[Any] = []
        for node in osmium.FileProcessor(file, osmium.osm.NODE):
            location = node.location  # type: ignore[union-attr]
            if location.valid():
                degrees.append((location.lat, location.lon))
            if len(degrees) == _NODES_AT_ONCE:
                so_far = Extent.around(np.array(degrees))
                if so_far.is_too_large:
                    return so_far
                degrees = so_far.degrees(so_far.corners).tolist()
    if not degrees:
        raise InputError(f"{path} has no nodes. Export the map again, with the nodes of its ways.")
    return Extent.around(np.array(degrees))


def read_map(path: Path, extent: Extent | None = None) -> MapFeatures:
    """Returns what a file has within an extent, which by default is its own."""
    if extent is None:
        extent = bounds(path)
        extent.require_small(f"The map in {path}", _NARROW)
    with _reading(path) as file:
        may_be_edited = path.suffix.lower() != ".pbf"
        is_josms = may_be_edited and osmium.FileProcessor(file, osmium.osm.NOTHING).header.get("generator") == "JOSM"
        return _MapReader(file, extent, may_be_edited, _deleted_in_josm(path) if is_josms else set()).read()


def _deleted_in_josm(path: Path) -> set[tuple[str, int]]:
    """Returns the kind and the id of each thing that JOSM keeps only to upload its deletion. osmium shows no mark."""
    deleted = set()
    with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.get("action") == "delete":
                deleted.add((element.tag[0], int(element.get("id", 0))))
            element.clear()
    return deleted


@contextmanager
def _reading(path: Path) -> Iterator[osmium.io.File]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a map from OpenStreetMap: .osm, .osm.bz2 or .osm.pbf.")
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path} is not named as a map. Its name must end in .osm, .osm.bz2 or .osm.pbf.")
    if path.stat().st_size > LARGEST_FILE_BYTES:
        limit = f"{LARGEST_FILE_BYTES / 1e9:g} GB"
        raise InputError(f"{path} is over the limit of {limit} for a map. Cut a part out with `osmium extract`.")
    try:
        # osmium would hand a name such as "http:…" to curl, and an absolute path never looks like one.
        yield osmium.io.File(str(path.absolute()), _FORMATS[path.suffix.lower()])
    except InputError:  # which is a ValueError too
        raise
    except (RuntimeError, ValueError, EOFError, OSError, ElementTree.ParseError, osmium.InvalidLocationError) as error:
        raise InputError(f"{path} is not a whole OpenStreetMap file ({error}). Get it again.") from None


class _MapReader:
    """Goes through a file twice: for its nodes and relations, and then for its ways."""

    def __init__(
        self, file: osmium.io.File, extent: Extent, may_be_edited: bool, deleted: set[tuple[str, int]]
    ) -> None:
        self._file, self._extent, self._may_be_edited, self._deleted = file, extent, may_be_edited, deleted
        self._features = MapFeatures(extent, meanings.CREDIT)
        self._locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
        self._locations.ignore_errors()
        self._new_nodes: dict[int, tuple[float, float]] = {}  # those with negative ids, which osmium does not keep
        self._relations: list[_Relation] = []
        self._members: dict[int, np.ndarray | None] = {}  # the ways of those relations
        self._streets: list[np.ndarray] = []
        self._metres_per_degree = extent.metres_per_degree.tolist()

    def read(self) -> MapFeatures:
        first = osmium.FileProcessor(self._file, osmium.osm.NODE | osmium.osm.RELATION).with_filter(self._locations)
        if not self._may_be_edited:  # then no id is negative, and plain nodes need not come through Python
            first = first.with_filter(osmium.filter.EmptyTagFilter())
        for item in first:
            if isinstance(item, osmium.osm.Node):
                self._add_node(item)
            elif isinstance(item, osmium.osm.Relation):
                self._note_relation(item)
        for way in osmium.FileProcessor(self._file, osmium.osm.WAY).with_filter(self._locations):
            self._add_way(way)
        for relation in self._relations:
            self._add_relation(relation)
        self._features.streets = _street_links(self._streets, self._extent)
        return self._features

    def _is_there(self, item: Any) -> bool:
        return item.visible and not (self._deleted and (item.type_str(), item.id) in self._deleted)

    def _is_near(self, latitude: float, longitude: float, reach_m: float) -> bool:
        extent, (north_m, east_m) = self._extent, self._metres_per_degree
        near_north = abs(latitude - extent.latitude) * north_m <= extent.north_m / 2 + reach_m
        return near_north and abs(longitude - extent.longitude) * east_m <= extent.east_m / 2 + reach_m

    def _add_node(self, node: osmium.osm.Node) -> None:
        location = node.location
        if not (location.valid() and self._is_there(node)):
            return
        if node.id < 0:
            self._new_nodes[node.id] = location.lat, location.lon
        if not (len(node.tags) and self._is_near(location.lat, location.lon, 0)):
            return
        tags, point = dict(node.tags), self._extent.metres(np.array([location.lat, location.lon]))
        if meanings.is_light(tags):
            self._features.lights.append(point)
        elif tags.get("natural") == "tree":
            self._features.trees.append(point)
        elif place := meanings.place(tags, point[None]):
            self._features.places.append(place)

    def _note_relation(self, relation: osmium.osm.Relation) -> None:
        if relation.tags.get("type") == "multipolygon" and self._is_there(relation):
            ways = [(member.ref, member.role) for member in relation.members if member.type == "w"]
            outer = [way for way, role in ways if role != "inner"]
            inner = [way for way, role in ways if role == "inner"]
            self._relations.append(_Relation(dict(relation.tags), outer, inner))
            self._members |= dict.fromkeys(outer + inner)

    def _add_way(self, way: Any) -> None:
        nodes = way.nodes
        if len(nodes) < 2 or not self._is_there(way):
            return
        is_member, first = way.id in self._members, nodes[0].location
        reach_m = _BUILDING_REACH_M if "building" in way.tags else _REACH_M
        if first.valid() and not (is_member or self._is_near(first.lat, first.lon, reach_m)):
            return
        degrees = [
            (node.lat, node.lon) if node.location.valid() else self._new_nodes.get(node.ref, (np.nan, np.nan))
            for node in nodes
        ]
        points, tags = self._extent.metres(np.array(degrees)), dict(way.tags)
        is_known = np.isfinite(points[:, 0])
        if is_member and is_known.all():
            self._members[way.id] = points
        if meanings.is_underground(tags) or not self._extent.meets(points[is_known]):
            return
        if way.is_closed() and is_known.sum() > 3:
            self._add_area(tags, [points[is_known]])
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(points[:, 0])):
            self._add_line(tags, points[stretch])

    def _add_line(self, tags: Tags, line: np.ndarray) -> None:
        if len(line) > 1 and (strip := meanings.strip(tags)):
            self._features.strips.append(Strip(line, *strip))
            if meanings.is_street(tags):
                self._streets.append(line)

    def _add_relation(self, relation: _Relation) -> None:
        """Adds its whole rings. A courtyard counts only within one of them."""
        outer = self._rings(relation.outer)
        if outer and self._extent.meets(np.concatenate(outer)) and not meanings.is_underground(relation.tags):
            whole = shapely.MultiPolygon([shapely.Polygon(ring) for ring in outer])
            inner = [ring for ring in self._rings(relation.inner) if shapely.intersects_xy(whole, *ring[0])]
            self._add_area(relation.tags, outer + inner)

    def _rings(self, ways: list[int]) -> list[np.ndarray]:
        lines = [line for way in dict.fromkeys(ways) if (line := self._members[way]) is not None]
        joined = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(lines)))
        return [shapely.get_coordinates(line) for line in joined if line.is_closed and len(line.coords) > 3]

    def _add_area(self, tags: Tags, rings: list[np.ndarray]) -> None:
        features = self._features
        if tags.get("building", "no") != "no":
            features.buildings.append(meanings.outline(tags, rings))
        elif tags.get("building:part", "no") != "no":
            features.parts.append(meanings.outline(tags, rings))
        elif material := meanings.ground(tags):
            features.grounds.append(Ground(rings, material))
        if place := meanings.place(tags, rings[0]):
            outline = np.concatenate([along(ring, _SIGN_SPACING_M) for ring in rings])
            features.places.append(place._replace(points=outline))


def _street_links(streets: list[np.ndarray], extent: Extent) -> StreetLinks:
    """Joins streets where they share a point, and puts nodes evenly along the stretches between."""
    lines = [list(map(tuple, street.tolist())) for street in streets]
    uses = Counter(point for line in lines for point in line)
    numbers: dict[tuple[float, ...], int] = {}
    links = []
    for line in lines:
        cuts = [index for index, point in enumerate(line) if uses[point] > 1 or index in (0, len(line) - 1)]
        for first, last in pairwise(cuts):
            spread = along(np.array(line[first : last + 1]), _NODE_SPACING_M).round(2)
            is_inside = extent.holds(spread)
            for index in np.flatnonzero(is_inside[:-1] & is_inside[1:]).tolist():
                ends = map(tuple, spread[index : index + 2].tolist())
                links.append([numbers.setdefault(end, len(numbers)) for end in ends])
    distinct = [link for link in links if link[0] != link[1]]
    return StreetLinks(np.reshape(list(numbers), (-1, 2)), np.array(distinct, np.int64).reshape(-1, 2))
