"""Reading the walks in anyone's result file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gela_core import InputError
from gela_envs.indoor.data.annotations import other_benchmark
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.scoring.results import naming, require_whole_split

WHAT = "a result file in the leaderboard's format"


class Result(msgspec.Struct):
    # Each entry is [viewpoint, heading, elevation], or a run of viewpoints (DUET, NavGPT), or one viewpoint.
    trajectory: list[list[str | float | None] | str]
    instr_id: str | int | None = None
    inst_idx: str | int | None = None
    # REVERIE's object: under the leaderboard's name, or DUET's.
    object_id: str | int | float | None = msgspec.field(default=None, name="predObjId")
    pred_objid: str | int | float | None = None
    midstop: Any = msgspec.UNSET  # R2R-Back's results have R2R's ids, and only this key tells them apart

    @property
    def viewpoints(self) -> list[str]:
        entries = ([entry] if isinstance(entry, str) else entry for entry in self.trajectory)
        return [item for entry in entries for item in entry if isinstance(item, str)]


def number_if_one(name: str) -> int | str:
    """Returns an id as a number if it spells one, as leaderboards want. A user's ids may be any text."""
    return int(name) if name.isdecimal() and str(int(name)) == name else name


def checked_walks(
    path: Path, results: Iterable[tuple[int, Result]], dataset: Dataset, partial: bool, built_in: bool
) -> Iterator[tuple[int, np.ndarray, Result]]:
    """Yields each result with its episode and its nodes. Unless `partial`, they must cover the whole split."""
    seen: set[str] = set()
    for number, result in results:
        given = result.instr_id if result.inst_idx is None else result.inst_idx
        if given is None:
            raise InputError(f"{path}, record {number}: no `instr_id` or `inst_idx`. Add the episode's id.")
        if result.midstop is not msgspec.UNSET:
            raise other_benchmark(f"{path}, record {number}", "midstop", "this task")
        if built_in and not seen and result.viewpoints and result.viewpoints[0] not in dataset.viewpoints:
            raise InputError(
                f"{path} does not walk in the built-in houses of this split. Give --data, the folder of the real "
                "files, or check --split."
            )
        with naming(path, number, str(given), seen):
            episode = dataset.find(str(given))
            nodes = _nodes(dataset, episode, result.viewpoints)
        seen.add(str(given))
        yield episode, nodes, result
    require_whole_split(path, seen, dataset.ids, partial)


def _nodes(dataset: Dataset, episode: int, viewpoints: list[str]) -> np.ndarray:
    building = dataset.building_of(episode)
    start = building.viewpoints[dataset.episodes.references.row(episode)[0]]
    if viewpoints[:1] != [start]:
        raise InputError(f"it does not begin at the episode's start. Make {start} its first viewpoint.")
    return np.array(building.walk(viewpoints), np.int32)
