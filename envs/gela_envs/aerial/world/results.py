"""Result files as the original's evaluation writes them: an object from episode id to record."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise, starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from gela_core import InputError
from gela_core.files import write_json
from gela_core.reading import read_json
from gela_envs.aerial.actions import STEP_LIMIT, STEP_M
from gela_envs.aerial.dataset import AerialDataset, Flight
from gela_envs.aerial.world.metrics import SUCCESS_RADIUS_M, FlightJudge, may_succeed
from gela_envs.aerial.world.options import Success
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Ending
from gela_envs.scoring.results import Attempt, require_whole_split
from gela_envs.task import Task

_ORIGINAL_KEYS = {
    "ne": "distance_to_goal",
    "sr": "success",
    "osr": "oracle_success",
    "ndtw": "ndtw",
    "sdtw": "sdtw",
    "tl": "path_length",
    "steps": "steps_taken",
}
_Row = Annotated[list[float], msgspec.Meta(min_length=3)]  # x, y, z, and the quaternion, which is not scored


class _FlightRecord(msgspec.Struct):
    trajectory: Annotated[list[_Row], msgspec.Meta(min_length=1)]
    is_collisioned: bool = False
    ending: Literal["stopped", "out_of_steps", "collided", "fault"] | None = None  # the original does not say


def write_flights(path: Path, dataset: AerialDataset, trajectories: Iterable[Trajectory]) -> None:
    records = {
        flown.episode_id: flight_record(dataset, flown.episode_id, flown.route, flown.ending, flown.metrics)
        for flown in trajectories
    }
    write_json(path, records)


def flight_record(
    dataset: AerialDataset, episode_id: str, route: list[Any], ending: Ending, metrics: Mapping[str, float]
) -> dict[str, Any]:
    return {
        "episode_id": episode_id,
        "trajectory_id": dataset.trajectory_ids[dataset.find(episode_id)],
        "trajectory": route,
        "SUCCESS_DISTANCE": SUCCESS_RADIUS_M,
        "done": True,
        "is_collisioned": ending == Ending.COLLIDED,
        "ending": ending.name.lower(),
        **{theirs: metrics[ours] for ours, theirs in _ORIGINAL_KEYS.items() if metrics},
        **{name: value for name, value in metrics.items() if name not in FlightJudge.names},
    }


def has_succeeded(record: Mapping[str, Any], task: Task) -> bool:
    """Tells whether a `flight_record` is a success by its task's own measure."""
    return any(record.get(_ORIGINAL_KEYS.get(name, name)) for name in task.success_metrics)


def read_flights(path: Path, judge: FlightJudge, partial: bool = False, success: Success = "stop") -> list[Attempt]:
    """Scores each episode from its trajectory alone. Scores in the file are ignored."""
    dataset = judge.dataset
    flown: dict[str, Attempt] = {}
    for episode_id, raw in read_json(path, dict[str, msgspec.Raw], "an AerialVLN result file").items():
        if dataset.built_in and not flown and episode_id not in dataset.ids:
            raise InputError(
                f"{path}, episode {episode_id}: this split of the built-in cities has no episode of that name. "
                "Give --data, the folder of the real files, or check --split."
            )
        try:
            record = msgspec.json.decode(raw, type=_FlightRecord, strict=False)
            episode = dataset.find(episode_id)
            ending = _checked_ending(record, dataset.flight(episode))
        except (InputError, msgspec.DecodeError) as error:
            raise InputError(f"{path}, episode {episode_id}: {error}") from None
        visited = [tuple(row[:3]) for row in record.trajectory]
        if dataset.labelled:
            scores = judge.scores(episode, visited, may_succeed(ending, success))
        else:
            scores = {"tl": math.fsum(starmap(math.dist, pairwise(visited))), "steps": len(visited) - 1.0}
        flown[episode_id] = Attempt(episode_id, record.trajectory, ending, scores)
    require_whole_split(path, flown, dataset.ids, partial)
    return list(flown.values())


def _checked_ending(record: _FlightRecord, flight: Flight) -> Ending:
    """Returns how a flight ended, after checking that it keeps the benchmark's rules."""
    visited = [tuple(row[:3]) for row in record.trajectory]
    if not math.dist(visited[0], flight.start.position) < 0.1:
        raise InputError(f"it does not begin at the episode's start. Make {flight.start.position} its first row.")
    for step, move in enumerate(pairwise(visited), start=1):
        if not math.dist(*move) < STEP_M + 0.1:
            raise InputError(f"step {step} jumps {math.dist(*move):.1f} m. List the pose after every action.")
    if len(visited) > STEP_LIMIT + 1:
        raise InputError(f"it has {len(visited) - 1} steps, but the benchmark allows {STEP_LIMIT}. Cut it there.")
    ending = Ending[(record.ending or ("collided" if record.is_collisioned else "stopped")).upper()]
    return Ending.OUT_OF_STEPS if ending == Ending.STOPPED and len(visited) > STEP_LIMIT else ending
