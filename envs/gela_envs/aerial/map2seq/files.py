"""map2seq's own files: the street graph, the places and the routes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from gela_core.errors import InputError
from gela_core.reading import file_of, files_by_stem, read_lines, text_lines

FOLDER = "map2seq"
ROUTES_FILE = "routes.nodes"  # ours, beside a split's episode file: JSON of each flight's nodes, by its id
_LIMIT_BYTES = 200 * 10**6  # the largest has 4 MB
_MAP_ENDINGS = (".osm", ".osm.bz2", ".osm.gz", ".osm.pbf")
_Latitude = Annotated[float, msgspec.Meta(ge=-90, le=90)]
_Longitude = Annotated[float, msgspec.Meta(ge=-180, le=180)]
_Heading = Annotated[float, msgspec.Meta(ge=-360, le=720)]  # degrees clockwise from north
_Row = TypeVar("_Row", bound=tuple)


class _NodeRow(NamedTuple):
    panoid: str
    yaw: str
    latitude: _Latitude
    longitude: _Longitude


class _LinkRow(NamedTuple):
    start: str
    heading: str
    end: str


class _PlaceRow(NamedTuple):
    id: str
    latitude: _Latitude
    longitude: _Longitude
    tags: str


class _PlaceLinkRow(NamedTuple):
    node: str
    heading: str
    latitude: _Latitude
    longitude: _Longitude
    place: str


class RouteRecord(msgspec.Struct):
    instructions_id: int | str
    navigation_text: str
    route_panoids: Annotated[list[str], msgspec.Meta(min_length=2, max_length=200)]
    start_heading: _Heading


class TaggedPlace(NamedTuple):
    tags: dict[str, str]
    degrees: np.ndarray  # (points, 2): along its outline, or else where it is


class Map2SeqFiles:
    """`data` is the folder that holds map2seq/, or that folder itself."""

    def __init__(self, data: str | Path) -> None:
        given = Path(data).expanduser()
        self.folder = given / FOLDER if (given / FOLDER).is_dir() else given
        self._nodes, self._links = (file_of(self.folder / "graph", name, ".txt") for name in ("nodes", "links"))
        self._places, self._place_links = (
            file_of(self.folder / "osm/graph", name, ".txt") for name in ("pois", "poi_links")
        )
        for path in (self._nodes, self._links, self._places, self._place_links):
            if not path.is_file():
                raise InputError(f"{path} does not exist. See docs/data.md for map2seq's files, and where they go.")
        maps = sorted(path for path in (self.folder / "osm").glob("[!.]*") if path.name.lower().endswith(_MAP_ENDINGS))
        if len(maps) > 1:
            raise InputError(f"{self.folder / 'osm'} holds {len(maps)} maps. Leave one there.")
        self.map = maps[0] if maps else None

    @property
    def of_scene(self) -> list[Path]:
        """The files that the scene is made from."""
        paths = [self._nodes, self._links, self._places, self._place_links]
        return [*paths, self.map] if self.map else paths

    @property
    def splits(self) -> dict[str, Path]:
        return files_by_stem(self.folder / "data")

    def nodes(self) -> tuple[dict[str, int], np.ndarray]:
        """Returns each node's number by its panoid, and all their latitudes and longitudes."""
        degrees = {row.panoid: (row.latitude, row.longitude) for _, row in _rows(self._nodes, _NodeRow)}
        return {panoid: number for number, panoid in enumerate(degrees)}, np.array(list(degrees.values()))

    def links(self, numbers: dict[str, int]) -> np.ndarray:
        rows = _rows(self._links, _LinkRow)
        return np.array([self._numbered([row.start, row.end], numbers, self._links, line) for line, row in rows])

    def places(self) -> list[TaggedPlace]:
        outlines = defaultdict(set)
        for _, link in _rows(self._place_links, _PlaceLinkRow, may_be_empty=True):
            outlines[link.place].add((link.latitude, link.longitude))
        places = []
        for line, row in _rows(self._places, _PlaceRow):
            try:
                tags = msgspec.json.decode(row.tags, type=dict[str, str])
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{self._places}, line {line}: its tags are not JSON ({error}). Get it again."
                ) from None
            places.append(TaggedPlace(tags, np.array(sorted(outlines[row.id]) or [(row.latitude, row.longitude)])))
        return places

    def routes(self, split: str, numbers: dict[str, int]) -> list[tuple[RouteRecord, list[int]]]:
        """Returns each of a split's records, with the numbers of its nodes."""
        path = self.splits[split]
        records = read_lines(path, RouteRecord, "a split of map2seq, with a record on each line")
        routes = []
        lines: dict[str, int] = {}  # by id
        for line, record in records:
            if (first := lines.setdefault(str(record.instructions_id), line)) != line:
                raise InputError(f"{path}, line {line}: line {first} has the same `instructions_id`. Change one.")
            routes.append((record, self._numbered(record.route_panoids, numbers, path, line)))
        if not routes:
            raise InputError(f"{path} has no routes. Get it again.")
        return routes

    def _numbered(self, panoids: list[str], numbers: dict[str, int], path: Path, line: int) -> list[int]:
        if unknown := [each for each in panoids if each not in numbers]:
            raise InputError(f"{path}, line {line}: {self._nodes} has no node {unknown[0]!r}. Get both again.")
        return [numbers[each] for each in panoids]


def _rows(path: Path, kind: type[_Row], may_be_empty: bool = False) -> Iterator[tuple[int, _Row]]:
    """Yields a file's rows with their lines' numbers. The last field takes all that is left, commas too."""
    fields: Any = kind._fields  # type: ignore[attr-defined]
    is_empty = True
    for number, line in text_lines(path, "one of map2seq's files", _LIMIT_BYTES):
        if line.strip():
            is_empty = False
            cells = [each.strip() for each in line.split(",", len(fields) - 1)]
            try:
                yield number, msgspec.convert(cells, kind, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"{path}, line {number}: {error}. Each line must be {','.join(fields)}.") from None
    if is_empty and not may_be_empty:
        raise InputError(f"{path} is empty. Get it again.")
