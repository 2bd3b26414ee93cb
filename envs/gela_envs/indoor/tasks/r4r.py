"""Room-for-Room (Jain et al., ACL 2019): pairs of R2R's paths, joined end to start."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

from gela_core import InputError
from gela_envs.indoor.data.annotations import Source
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.tasks.base import IndoorTask, SplitFiles, chosen_split, files_by_split
from gela_envs.indoor.tasks.r2r import R2R, R2RPath, episodes_of, file_source, own_file, read_paths
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules, as_named
from gela_envs.splits.subsets import is_file

_GAP_M = 3.0  # at the most, from one path's end to the next one's start
_HOUSE_PATHS = 25  # of each built-in house's; all 100 would make a third of a million episodes


class JoinedPath(R2RPath, kw_only=True, omit_defaults=True):
    first_path_id: int | str
    second_path_id: int | str
    distance: float  # metres, along the path
    shortest_path: list[str]
    shortest_path_distance: float


class R4RTask(IndoorTask):
    title = "R4R"
    defaults: ClassVar = {"max_tokens": 100, "max_steps": 30}
    headline = "ndtw"

    def splits(self, data: Path | None) -> list[str]:
        return list(self._own_files(data) | self._r2r_files(data))

    def source(self, options: IndoorOptions, encoded: bool) -> Source:
        if is_file(options.split):
            return file_source(own_file(options.split), "R4R")
        own, r2rs = self._own_files(options.data), self._r2r_files(options.data)
        name = chosen_split(R2R.folder(options.data), own | r2rs, options.split)
        if name in own:
            return file_source(own[name].preferring(encoded), "R4R")
        path, most = r2rs[name].preferring(encoded=False), None if options.data else _HOUSE_PATHS
        return Source(path, lambda scans: episodes_of(path, enumerate(joined(path, scans, most), 1)), ("r4r", most))

    def rules(self, options: IndoorOptions, dataset: Dataset) -> Rules:
        """Both SPLs go by the reference's length, since a path may end at its start, where the shortest has none."""
        plain = as_named("ndtw", "sdtw", "cls", "tl", "ne", "sr", "osr")
        return Rules(plain | {"spl": "spl_ref", "spl_ref": "spl_ref"})

    def _own_files(self, data: str | Path | None) -> dict[str, SplitFiles]:
        folders = R2R.folder(data), self.root(data) / "R4R" / "annotations"
        return files_by_split(*folders, prefix="R4R_")

    def _r2r_files(self, data: str | Path | None) -> dict[str, SplitFiles]:
        files = files_by_split(R2R.folder(data), prefix="R2R_")
        return {name: each for name, each in files.items() if name != "test"}  # which has no paths to join


R4R = R4RTask()


def joined(path: Path, scans: Callable[[str], Building], most: int | None = None) -> Iterator[JoinedPath]:
    """Yields an R2R file's R4R paths, with the original generator's order and ids. It joins `most` in each scan."""
    by_scan: dict[str, list[tuple[R2RPath, list[int]]]] = defaultdict(list)
    for number, record in read_paths(path):
        try:
            by_scan[str(record.scan)].append((record, scans(str(record.scan)).walk(record.path)))
        except InputError as error:
            raise InputError(f"{path}, record {number}: {error}") from None
    path_id = 0
    for scan, records in by_scan.items():
        building = scans(scan)
        for first, (*before, end) in records[:most]:
            for second, (start, *after) in records[:most]:
                if building.distances[end, start] <= _GAP_M:
                    nodes = [*before, *building.shortest_route(end, start), *after]
                    shortest = building.shortest_route(nodes[0], nodes[-1])
                    yield JoinedPath(
                        path_id,
                        scan,
                        [building.viewpoints[node] for node in nodes],
                        first.heading,
                        [one + other for one in first.instructions for other in second.instructions],
                        first_path_id=first.path_id,
                        second_path_id=second.path_id,
                        distance=float(building.distances[nodes[:-1], nodes[1:]].sum()),
                        shortest_path=[building.viewpoints[node] for node in shortest],
                        shortest_path_distance=building.distances.item(nodes[0], nodes[-1]),
                    )
                    path_id += 1
