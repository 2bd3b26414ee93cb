"""`gela scene MAP --out FOLDER`."""

from pathlib import Path

from gela_core import InputError
from gela_core.files import require_new
from gela_sim_bridge.maps.features import Extent
from gela_sim_bridge.maps.osm import read_map
from gela_sim_bridge.maps.painting import paint
from gela_sim_bridge.maps.picture import draw_scene
from gela_sim_bridge.maps.scene import DESCRIPTION, LAYERS, PICTURE

_USUAL_SIDE_M, _LEAST_SIDE_M = 1000.0, 10.0


def command(
    map: Path,
    /,
    out: Path,
    box: tuple[float, float, float, float] | None = None,
    centre: tuple[float, float] | None = None,
    side_m: float | None = None,
) -> None:
    """Make a scene of a real place from OpenStreetMap. It is at most 10 km each way.

    Args:
        map: An .osm, .osm.bz2 or .osm.pbf file, of at most 1 GB.
        out: A folder for scene.json, scene.npz and the picture scene.png.
        box: The part to take, as WEST SOUTH EAST NORTH in degrees. By default, the file's own bounds.
        centre: Or else a square round LATITUDE LONGITUDE.
        side_m: That square's side. By default, 1000.
    """
    folder = out.expanduser()
    for name in (DESCRIPTION, LAYERS, PICTURE):
        require_new(folder / name)
    features = read_map(map.expanduser(), _extent(box, centre, side_m))
    if not (features.buildings or features.parts or features.strips or features.grounds):
        extent = features.extent
        raise InputError(
            f"{map} has no buildings, roads or parks round latitude {extent.latitude:.4f}, longitude "
            f"{extent.longitude:.4f}. Check the file, and the order of the numbers in any --box or --centre."
        )
    scene = paint(features)
    draw_scene(scene, folder / PICTURE)
    scene.save(folder)
    print(
        f"Scene {scene.number}: {scene.extent.east_m:,.0f} by {scene.extent.north_m:,.0f} m, with "
        f"{len(features.buildings):,} buildings, {len(scene.signs.places):,} places and {len(scene.lights):,} traffic "
        f"lights. See {out / PICTURE}. The map is {scene.credit}.\nFor routes and directions: gela data routes {out}"
    )


def _extent(
    box: tuple[float, float, float, float] | None, centre: tuple[float, float] | None, side_m: float | None
) -> Extent | None:
    if (box and centre) or (side_m is not None and not centre):
        raise InputError("Give either --box, or --centre with its --side-m.")
    if box:
        extent = Extent.of_box(*box)
    elif centre:
        side_m = _USUAL_SIDE_M if side_m is None else side_m
        if not (abs(centre[0]) < 90 and abs(centre[1]) <= 180 and side_m >= _LEAST_SIDE_M):
            raise InputError(
                f"Give --centre as LATITUDE LONGITUDE in degrees, and a --side-m of {_LEAST_SIDE_M:g} or more."
            )
        extent = Extent(*centre, side_m, side_m)
    else:
        return None
    extent.require_small("That area", "Choose a smaller one.")
    return extent
