"""Result files in the leaderboards' format: writing ours, and scoring anyone's."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.files import write_json
from gela_core.reading import read_records
from gela_envs.indoor.annotations import Task
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.metrics import cvdn_scores, r2r_scores
from gela_envs.indoor.world import metric_names
from gela_envs.scores import require_whole_split
from gela_envs.trajectory import Trajectory


class _Result(msgspec.Struct):
    # Each entry is [viewpoint, heading, elevation], or a run of viewpoints (DUET, NavGPT), or one viewpoint.
    trajectory: list[list[str | float | None] | str]
    instr_id: str | int | None = None
    inst_idx: str | int | None = None

    @property
    def viewpoints(self) -> list[str]:
        entries = ([entry] if isinstance(entry, str) else entry for entry in self.trajectory)
        return [item for entry in entries for item in entry if isinstance(item, str)]


def write_results(path: Path, task: Task, trajectories: Iterable[Trajectory]) -> None:
    def identity(episode_id: str) -> dict[str, str | int]:
        if task == "r2r":
            return {"instr_id": episode_id}
        is_number = episode_id.isdecimal() and str(int(episode_id)) == episode_id
        return {"inst_idx": int(episode_id) if is_number else episode_id}

    write_json(path, [identity(walk.episode_id) | {"trajectory": walk.route} for walk in trajectories])


def score_results(path: Path, dataset: Dataset, partial: bool = False) -> dict[str, dict[str, float]]:
    """Each episode's metrics, by id. Unless `partial`, the file must cover the whole split."""
    return {name: score_walk(dataset, name, walk) for name, walk in read_walks(path, dataset, partial).items()}


def read_walks(path: Path, dataset: Dataset, partial: bool) -> dict[str, np.ndarray]:
    """Each episode's nodes, by id."""
    dataset.require_goals()
    walks: dict[str, np.ndarray] = {}
    for number, result in read_records(path, _Result, "a result file in the leaderboard's format"):
        given = result.instr_id if result.inst_idx is None else result.inst_idx
        if given is None:
            raise InputError(f"{path}, record {number}: no `instr_id` or `inst_idx`. Add the episode's id.")
        try:
            if str(given) in walks:
                raise InputError("this episode is listed twice. Keep one trajectory for it.")
            walks[str(given)] = _nodes(dataset, dataset.find(str(given)), result.viewpoints)
        except InputError as error:
            raise InputError(f"{path}, record {number} (episode {given}): {error}") from None
    require_whole_split(path, walks, dataset.ids, partial)
    return walks


def _nodes(dataset: Dataset, episode: int, viewpoints: list[str]) -> np.ndarray:
    building = dataset.building_of(episode)
    start = building.viewpoints[dataset.episodes.references.row(episode)[0]]
    if viewpoints[:1] != [start]:
        raise InputError(f"it does not begin at the episode's start. Make {start} its first viewpoint.")
    return np.array(building.walk(viewpoints), np.int32)


def score_walk(dataset: Dataset, episode_id: str, path: np.ndarray) -> dict[str, float]:
    episode = dataset.find(episode_id)
    building, reference = dataset.building_of(episode), dataset.episodes.references.row(episode)
    if dataset.task == "r2r":
        values = r2r_scores(building.distances, path, reference)
    else:
        values = cvdn_scores(building.distances, path, reference, dataset.episodes.goals.row(episode))
    return dict(zip(metric_names(dataset), values, strict=False))
