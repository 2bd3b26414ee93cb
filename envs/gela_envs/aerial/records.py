"""What every writer of AerialVLN's episode files begins with."""

from typing import Any

from gela_sim_bridge.pose import Pose


def unlabelled_record(name: str, flight: str, scene: int, text: str, start: Pose) -> dict[str, Any]:
    """An episode as a file has it, but with no goal, path or actions."""
    return {
        "episode_id": name,
        "trajectory_id": flight,
        "scene_id": scene,
        "instruction": {"instruction_text": text},
        "start_position": start.position,
        "start_rotation": start.rotation_wxyz,
    }
