"""How AerialVLN's files write an episode and a pose."""

from collections.abc import Iterable, Sequence
from typing import Any

from gela_sim_bridge.pose import Pose


def unlabelled_record(name: str, flight: str, scene: int, text: str, start: Pose) -> dict[str, Any]:
    """Returns an episode as a file has it, but with no goal, path or actions."""
    return {
        "episode_id": name,
        "trajectory_id": flight,
        "scene_id": scene,
        "instruction": {"instruction_text": text},
        "start_position": start.position,
        "start_rotation": start.rotation_wxyz,
    }


def reference_rows(poses: Iterable[Sequence[float]]) -> list[list[float]]:
    """Returns poses as the rows of an episode's `reference_path`."""
    return [[x, y, z, 0, 0, yaw] for x, y, z, yaw in poses]


def pose_row(pose: Pose) -> list[float]:
    """Returns a row of a result file's trajectory: the position, and the quaternion with its w last."""
    w, x, y, z = pose.rotation_wxyz
    return [*pose.position, x, y, z, w]


def row_pose(row: Sequence[float]) -> Pose:
    """Returns the pose that `pose_row` wrote."""
    return Pose.of(row[:3], (row[6], *row[3:6]))
