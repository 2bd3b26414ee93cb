"""Writing flights that people made as AerialVLN's episode files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gela_core.files import write_json
from gela_envs.aerial.actions import STOP, poses_along
from gela_envs.aerial.records import unlabelled_record
from gela_envs.aerial.world.options import BUILT_IN_MARK
from gela_sim_bridge.pose import Pose


def episode_record(name: str, flight: str, scene: int, text: str, start: Pose, moves: Sequence[int]) -> dict[str, Any]:
    """Returns a flight as a record of an episode file, whose goal is where the moves end."""
    poses = poses_along(start, moves)
    return unlabelled_record(name, flight, scene, text, start) | {
        "goals": [{"position": poses[-1].position}],
        "reference_path": [[*pose.position, 0, 0, pose.yaw] for pose in poses],
        "actions": [*moves, STOP],
    }


def write_episodes(path: Path, records: Iterable[dict[str, Any]], built_in: bool) -> None:
    """Writes an episode file. A folder of flights in the built-in cities is marked, so it needs no other simulator."""
    write_json(path, {"episodes": list(records)})
    if built_in:
        (path.parent / BUILT_IN_MARK).touch()
