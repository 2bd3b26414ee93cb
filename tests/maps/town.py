"""A small OpenStreetMap file whose every length is known: a grid of streets, with buildings and shops."""

from itertools import count, product
from xml.sax.saxutils import quoteattr

import numpy as np

from gela_sim_bridge.maps.features import Extent
from gela_sim_bridge.maps.osm import read_map
from gela_sim_bridge.maps.painting import paint

EXTENT = Extent(52.5, 13.4, 900, 400)
NORTHS, EASTS = range(-400, 401, 100), range(-150, 151, 100)  # of the streets


class Osm:
    """A map under construction, in metres north and east."""

    def __init__(self, first_id=1, step=1):
        self._ids = count(first_id, step)
        self._plain = {}
        self.nodes, self.ways, self.relations = [], [], []

    def node(self, point, **tags):
        if tags or point not in self._plain:
            number = next(self._ids)
            latitude, longitude = EXTENT.degrees(np.array(point, float))
            self.nodes.append(f'<node id="{number}" lat="{latitude:.7f}" lon="{longitude:.7f}">{_tags(tags)}</node>')
            self._plain[point] = number
        return self._plain[point]

    def way(self, points, **tags):
        nodes = "".join(f'<nd ref="{self.node(point)}"/>' for point in points)
        number = next(self._ids)
        self.ways.append(f'<way id="{number}">{nodes}{_tags(tags)}</way>')
        return number

    def box(self, south, west, north, east, **tags):
        return self.way([(south, west), (south, east), (north, east), (north, west), (south, west)], **tags)

    def relation(self, outer, inner, **tags):
        roles = [*product(outer, ["outer"]), *product(inner, ["inner"])]
        members = "".join(f'<member type="way" ref="{way}" role="{role}"/>' for way, role in roles)
        described = _tags(tags | {"type": "multipolygon"})
        self.relations.append(f'<relation id="{next(self._ids)}">{members}{described}</relation>')

    def text(self, bounds=True, ways_first=False):
        (north, east), _, (south, west), _ = EXTENT.degrees(EXTENT.corners)
        box = f'<bounds minlat="{south:.7f}" minlon="{west:.7f}" maxlat="{north:.7f}" maxlon="{east:.7f}"/>'
        items = [*self.nodes, *self.ways, *self.relations]
        lines = [box * bounds, *(items[::-1] if ways_first else items)]
        return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', '<osm version="0.6">', *lines, "</osm>\n"])

    def scene(self, folder):
        (folder / "town.osm").write_text(self.text(), "utf-8")
        return paint(read_map(folder / "town.osm"))


def _tags(tags):
    return "".join(f'<tag k="{key.replace("__", ":")}" v={quoteattr(str(value))}/>' for key, value in tags.items())


def town(**numbering):
    """Each crossing has a light, and each block one building with a café in its southern front."""
    osm = Osm(**numbering)
    for crossing in product(NORTHS, EASTS):
        osm.node(crossing, highway="traffic_signals")
    for north in NORTHS:
        osm.way([(north, east) for east in EASTS], highway="residential")
    for east in EASTS:
        osm.way([(north, east) for north in NORTHS], highway="residential")
    for number, (south, west) in enumerate(product(NORTHS[:-1], EASTS[:-1])):
        osm.box(south + 10, west + 10, south + 90, west + 90, building="yes", height=20)
        osm.node((south + 16, west + 50), amenity="cafe", name=f"Café <{'ABCDEFGHIJKLMNOPQRSTUVWX'[number]}ster>")
    return osm
