"""How well the depth frames of a map's scene agree with its buildings' outlines."""

from pathlib import Path
from random import Random

import numpy as np
import shapely
import tyro

from gela_sim_bridge.city.render import render_from
from gela_sim_bridge.maps.osm import read_map
from gela_sim_bridge.maps.painting import paint
from gela_sim_bridge.pose import Pose

_HEIGHT_M, _FARTHEST_M = 3.0, 40.0


def depth_errors_m(path: Path, buildings: int, seed: int) -> list[float]:
    """Returns, for random buildings, the depth from the nearest street less the distance to the outline on that line.

    A building counts if it stands on the ground, is higher than the camera, has no other before it,
    and nothing is built over that street.
    """
    features = read_map(path)
    features.trees = []
    city = paint(features).city
    outlines = [shapely.Polygon(each.rings[0]) for each in features.buildings]
    streets = shapely.MultiPoint(features.streets.nodes)
    errors_m: list[float] = []
    for number in Random(seed).sample(range(len(outlines)), len(outlines)):
        building, outline = features.buildings[number], outlines[number]
        street = shapely.get_coordinates(shapely.shortest_line(outline, streets))[1]
        middle = shapely.get_coordinates(outline.representative_point())[0]
        sight = shapely.LineString([street, middle])
        distance_m = shapely.Point(street).distance(sight.intersection(outline.exterior))
        is_alone = shapely.intersects(sight, outlines).sum() == 1
        is_alone &= city.heights_m[city.cells(street)] == 0
        stands = not building.underside_m and (building.height_m or np.inf) > _HEIGHT_M + 1
        if is_alone and stands and distance_m < _FARTHEST_M and features.extent.holds(middle):
            north, east = street.tolist()
            lens = Pose(north, east, -_HEIGHT_M, Pose(north, east, 0, 0).bearing(middle))
            errors_m.append(render_from(city, lens, 1, 1, 1.0).depth_m.item() - distance_m)
        if len(errors_m) == buildings:
            break
    return errors_m


def main(maps: list[Path], /, buildings: int = 20, seed: int = 0) -> None:
    """Print the mean and the largest error for each map.

    Args:
        maps: OpenStreetMap files.
        buildings: In each.
        seed: Of their choice.
    """
    for path in maps:
        errors_m = np.abs(depth_errors_m(path, buildings, seed))
        print(f"{path.name}: {len(errors_m)} buildings, mean {errors_m.mean():.2f} m, largest {errors_m.max():.2f} m")


if __name__ == "__main__":
    tyro.cli(main)
