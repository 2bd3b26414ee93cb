"""A scene that is made from a map, its folder, and the simulator that shows it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from zlib import crc32

import msgspec
import numpy as np

from gela_core.errors import InputError
from gela_core.files import replacing, write_json
from gela_core.identity.digests import file_digest
from gela_core.reading import read_own
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_sim_bridge.city.terrain import City, Light, Lowest
from gela_sim_bridge.maps.features import Extent, StreetLinks
from gela_sim_bridge.maps.signs import Signboards
from gela_sim_bridge.maps.variants import VARIANTS, varied_city
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Sign, SimulatorOptions

FORMAT_VERSION = 1
DESCRIPTION, LAYERS, PICTURE = "scene.json", "scene.npz", "scene.png"
MAP_SCENES = range(1_000_000, 10_000_000, len(VARIANTS))  # the ids between are their variants'
# A wall that is not along the grid is a staircase, which would be striped if its two faces were lit differently.
DAYLIGHT = Light(walls=(0.88, 0.88, 0.84, 0.84))


class _Description(msgspec.Struct):
    version: int
    scene_id: int
    latitude: float
    longitude: float
    north_m: float
    east_m: float
    credit: str
    layers: str  # the digest of that file
    places: list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class MapScene:
    extent: Extent
    credit: str
    city: City
    signs: Signboards
    streets: StreetLinks
    lights: np.ndarray  # (lights, 2)
    variant: int = 0  # of VARIANTS

    @property
    def number(self) -> int:
        """Its id in episode files. That depends only on its centre, so episodes outlive changes to the map."""
        centre = f"{self.extent.latitude:.6f} {self.extent.longitude:.6f}"
        return MAP_SCENES[crc32(centre.encode()) % len(MAP_SCENES)] + self.variant

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(VARIANTS[self.variant]) < 0)

    def _varied(self, variant: int) -> "MapScene":
        """Its signs still read forwards."""
        change = VARIANTS[variant]
        return replace(
            self,
            city=varied_city(self.city, variant, self.lights),
            signs=replace(self.signs, points=self.signs.points @ change),
            streets=self.streets._replace(nodes=self.streets.nodes @ change),
            lights=self.lights @ change,
            variant=variant,
        )

    def save(self, folder: Path) -> None:
        with replacing(folder / LAYERS) as scratch, scratch.open("wb") as file:
            np.savez_compressed(
                file,
                heights_m=self.city.heights_m,
                materials=self.city.materials,
                undersides_m=self.city.near_ground.undersides_m,
                low_materials=self.city.near_ground.materials,
                palette=self.city.palette,
                sign_points=self.signs.points,
                sign_places=self.signs.owners,
                street_nodes=self.streets.nodes,
                street_links=self.streets.links,
                lights=self.lights,
            )
        layers = file_digest(folder / LAYERS)
        described = _Description(FORMAT_VERSION, self.number, *self.extent, self.credit, layers, self.signs.places)
        write_json(folder / DESCRIPTION, described)


def is_scene(folder: str | Path) -> bool:
    return (Path(folder).expanduser() / DESCRIPTION).is_file()


def open_scene(folder: str | Path, variant: int = 0) -> MapScene:
    """Reads a scene's folder, once in each process."""
    path = Path(folder).expanduser()
    if not is_scene(path):
        raise InputError(f"{path} holds no {DESCRIPTION}. Give a folder that `gela scene` has made.")
    return _read(path.absolute(), file_digest(path / DESCRIPTION), variant)


@lru_cache(maxsize=2 * len(VARIANTS))
def _read(folder: Path, content: str, variant: int) -> MapScene:
    """`content` is there so that a folder which has changed is read again."""
    if variant:
        return _read(folder, content, 0)._varied(variant)
    described = read_own(folder / DESCRIPTION, _Description, "scene", FORMAT_VERSION)
    if not (folder / LAYERS).is_file() or file_digest(folder / LAYERS) != described.layers:
        raise InputError(f"{folder / LAYERS} is missing or damaged. Copy it again, or run `gela scene` again.")
    with np.load(folder / LAYERS) as file:
        arrays = dict(file)
    if arrays["sign_places"].max(initial=-1) >= len(described.places):
        raise InputError(f"{folder / DESCRIPTION} lacks some of its `places`. Run `gela scene` again.")
    lowest = Lowest(arrays["undersides_m"], arrays["low_materials"])
    streets = StreetLinks(arrays["street_nodes"], arrays["street_links"])
    city = City(arrays["heights_m"], arrays["materials"], (), DAYLIGHT, palette=arrays["palette"], lowest=lowest)
    return MapScene(
        extent=Extent(described.latitude, described.longitude, described.north_m, described.east_m),
        credit=described.credit,
        city=replace(city, start=_start(city, streets)),
        signs=Signboards(described.places, arrays["sign_points"], arrays["sign_places"]),
        streets=streets,
        lights=arrays["lights"],
    )


def _start(city: City, streets: StreetLinks) -> Pose:
    """Returns a pose on the open street that is nearest to the centre, facing along it."""
    links = streets.nodes[streets.links]
    links = links[city.heights_m[city.cells(links[:, 0])] == 0]
    if not len(links):
        return city.start
    (north, east), ahead = links[np.linalg.norm(links[:, 0], axis=1).argmin()].tolist()
    return Pose(north, east, 0, Pose(north, east, 0, 0).bearing(ahead))


class MapSimulator(EmbeddedCities):
    """`map://FOLDER`: shows one scene, and its variants, in this process."""

    has_signs = True

    def __init__(self, folder: str | Path, options: SimulatorOptions) -> None:
        super().__init__(options)
        scene = open_scene(folder)
        self._number, self.credit = scene.number, scene.credit
        self._folder = Path(folder).expanduser().absolute()
        self._content = file_digest(self._folder / DESCRIPTION)
        self.files = [self._folder / DESCRIPTION]  # which has the digest of the rest

    def scene(self, number: int) -> MapScene:
        return _read(self._folder, self._content, number - self._number)

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        if others := set(scenes) - {self._number + variant for variant in range(len(VARIANTS))}:
            raise InputError(
                f"{self._folder} is scene {self._number}, but the flights are in {min(others)}. Give the scene that "
                "they were made in."
            )
        return scenes

    def city(self, scene: int) -> City:
        return self.scene(scene).city

    def street_lines(self, scene: int) -> np.ndarray:
        streets = self.scene(scene).streets
        return streets.nodes[streets.links]

    def signs(self, scene: int, pose: Pose) -> list[Sign]:
        shown = self.scene(scene)
        return shown.signs.read(shown.city, pose)
