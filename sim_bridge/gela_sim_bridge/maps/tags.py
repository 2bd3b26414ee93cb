"""What OpenStreetMap's tags mean for a scene."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.colors import CSS4_COLORS, to_rgb

from gela_sim_bridge.maps.features import Colour, MapPlace, Outline

Tags = Mapping[str, str]
CREDIT = "© OpenStreetMap contributors, ODbL"

_LEVEL_M, _LANE_M = 3.0, 3.3
_TALLEST_M, _WIDEST_M = 1000.0, 60.0  # more is a slip of someone's pen
_METRIC = re.compile(r"(\d+(?:[.,]\d+)?)\s*(?:m|metres?|meters?)?")
_IMPERIAL = re.compile(r"(\d+(?:[.,]\d+)?)\s*(?:'|ft|feet)\s*(?:(\d+(?:\.\d+)?)\s*\")?")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")

_STREET_WIDTHS_M = {"motorway": 16, "trunk": 16, "primary": 16, "secondary": 14, "tertiary": 12}
_STREET_WIDTHS_M |= {"residential": 10, "unclassified": 10, "road": 10, "living_street": 8, "pedestrian": 8}
_LANE_WIDTHS_M = {"service": 5, "track": 4}  # which are drawn, but which no route takes
_PATHS = ("footway", "path", "cycleway", "steps")
_WATERWAY_WIDTHS_M = {"river": 14, "canal": 10, "stream": 3}
_GROUNDS = {
    "water": "natural=water waterway=riverbank landuse=reservoir landuse=basin leisure=swimming_pool",
    "tree": "natural=wood landuse=forest",
    "grass": "leisure=park leisure=garden leisure=pitch leisure=playground leisure=dog_park leisure=golf_course "
    "landuse=grass landuse=meadow landuse=cemetery landuse=recreation_ground landuse=village_green landuse=farmland "
    "natural=grassland natural=scrub",
    "road": "amenity=parking",
}
_GROUND_BY_TAG = {tag: material for material, tags in _GROUNDS.items() for tag in tags.split()}

PLACE_KEYS = ("shop", "amenity", "tourism", "leisure", "historic", "railway", "highway", "landuse", "office")
_TRANSPORT = ("bus_stop", "station", "subway_entrance", "tram_stop", "halt")
_IN_THE_STREET = (*_TRANSPORT, "bicycle_rental", "post_box", "drinking_water", "fountain", "artwork", "memorial")
# Street furniture, which would crowd out the signs that people go by.
_FURNITURE = ("bench", "waste_basket", "bicycle_parking", "parking_space", "parking_entrance", "recycling", "telephone")


class _Front(NamedTuple):
    colour: Colour
    tags: str  # values, or keys for all their other values


# None is yellow, which traffic lights are.
_FRONTS = (
    _Front((215, 40, 35), "restaurant fast_food food_court ice_cream"),
    _Front((235, 120, 20), "cafe bakery coffee"),
    _Front((140, 40, 200), "bar pub nightclub alcohol wine"),
    _Front((20, 170, 60), "bank atm bureau_de_change"),
    _Front((20, 195, 190), "pharmacy chemist hospital clinic doctors dentist"),
    _Front((235, 50, 165), "tourism historic theatre cinema arts_centre"),
    _Front((35, 80, 225), "shop"),
)
_FRONT_BY_TAG = {tag: front.colour for front in _FRONTS for tag in front.tags.split()}
_PLAIN_FRONT = (240, 240, 236)


def metres(text: str | None) -> float | None:
    """Reads a length such as "12", "12 m", "12,5" or "40'". Of several, it takes the first."""
    text = (text or "").partition(";")[0].strip().lower()
    if metric := _METRIC.fullmatch(text):
        return float(metric[1].replace(",", "."))
    if imperial := _IMPERIAL.fullmatch(text):
        return 0.3048 * (float(imperial[1].replace(",", ".")) + float(imperial[2] or 0) / 12)
    return None


def colour(text: str | None) -> Colour | None:
    """Reads a colour's CSS name, or its hexadecimal digits."""
    text = re.sub(r"[\s_-]", "", (text or "").partition(";")[0]).lower()
    digits = _HEX.fullmatch(text)
    if not digits and text not in CSS4_COLORS:
        return None
    red, green, blue = (round(255 * share) for share in to_rgb(f"#{digits[1]}" if digits else text))
    return red, green, blue


def outline(tags: Tags, rings: list[np.ndarray]) -> Outline:
    """Returns a building or a part of one. A roof with no walls hangs over the ground."""
    height_m = _height_m(tags, "height", "building:levels")
    underside_m = _height_m(tags, "min_height", "building:min_level") or 0.0
    if tags.get("building") in ("roof", "bridge") and not underside_m:
        height_m = max(height_m or 0, 2 * _LEVEL_M)
        underside_m = height_m - _LEVEL_M / 2
    return Outline(rings, height_m, underside_m, colour(tags.get("building:colour")))


def _height_m(tags: Tags, in_metres: str, in_levels: str) -> float | None:
    height_m = metres(tags.get(in_metres)) or _LEVEL_M * (metres(tags.get(in_levels)) or 0)
    return height_m if 0 < height_m <= _TALLEST_M else None


def is_underground(tags: Tags) -> bool:
    return tags.get("location") == "underground" or tags.get("tunnel", "no") != "no"


def is_street(tags: Tags) -> bool:
    """Whether routes may take a way."""
    return _road_class(tags) in _STREET_WIDTHS_M and tags.get("area") != "yes"


def strip(tags: Tags) -> tuple[float, str] | None:
    """Returns the width and the material of a way that is a road, a path or a stream."""
    given_m = min(metres(tags.get("width")) or 0, _WIDEST_M)
    if usual_m := (_STREET_WIDTHS_M | _LANE_WIDTHS_M).get(_road_class(tags)):
        lanes_m = min(_LANE_M * (metres(tags.get("lanes")) or 0), _WIDEST_M)
        return given_m or max(lanes_m, usual_m), "pavement" if tags["highway"] == "pedestrian" else "road"
    if tags.get("highway") in _PATHS:
        return 2.0, "pavement"
    if usual_m := _WATERWAY_WIDTHS_M.get(tags.get("waterway", "")):
        return given_m or usual_m, "water"
    return None


def _road_class(tags: Tags) -> str:
    return tags.get("highway", "").removesuffix("_link")


def ground(tags: Tags) -> str | None:
    """Returns the material of an area that is a park, a wood, water or a car park."""
    return next((_GROUND_BY_TAG[tag] for tag in map("=".join, tags.items()) if tag in _GROUND_BY_TAG), None)


def is_light(tags: Tags) -> bool:
    return tags.get("highway") == "traffic_signals"


def place(tags: Tags, points: np.ndarray) -> MapPlace | None:
    """Returns the place that tags describe, if it is one that has a sign."""
    key = next((key for key in PLACE_KEYS if _is_kind(key, tags.get(key, "no"), "name" in tags)), None)
    if key is None:
        return None
    value = tags[key].partition(";")[0].strip()
    words = [tags.get("cuisine", "").partition(";")[0], "" if value == "yes" else value]
    if key in ("shop", "office") or value == "yes":
        words.append(key)
    kind = " ".join(" ".join(words).replace("_", " ").lower().split())
    is_open_air = "building" not in tags and (ground(tags) or value in _IN_THE_STREET)
    front = None if is_open_air else _FRONT_BY_TAG.get(value) or _FRONT_BY_TAG.get(key, _PLAIN_FRONT)
    return MapPlace(" ".join(tags.get("name", "").split()), kind, front, points)


def _is_kind(key: str, value: str, named: bool) -> bool:
    if key in ("railway", "highway"):
        return value in _TRANSPORT
    if key == "landuse":
        return named and f"landuse={value}" in _GROUND_BY_TAG
    return value != "no" and value not in _FURNITURE
