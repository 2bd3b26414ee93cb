"""Servers, scene folders and episode files for tests of the aerial world."""

import json
import shlex
import threading
from contextlib import contextmanager

import psutil
from tests.processes import GELA

from gela_envs.aerial.actions import after
from gela_sim_bridge.airsim.server import RpcServer
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.pose import Pose

SIZES = {"rgb_size": 24, "depth_size": 32}


def city_methods(scene=201, dialect="airsim", rgb_size=24, depth_size=32, mode="ComputerVision"):
    settings = benchmark_settings(0, 2, rgb_size, depth_size) | {"SimMode": mode}
    return CityService(scene, json.dumps(settings), dialect).methods()


@contextmanager
def serving(methods):
    with RpcServer(0, methods) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.port
        finally:
            server.shutdown()


def scene_folder(root, scenes, script=None):
    """Scenes as the published archives unpack, twice nested. Each starts `gela sim` as a child, as Unreal's do."""
    for scene in scenes:
        folder = root / f"env_{scene}" / f"env_{scene}" / "LinuxNoEditor"
        folder.mkdir(parents=True)
        start = f'echo "$@" >> ../starts\n{shlex.join(GELA)} sim --scene {scene} "$@"\nexit $?'
        (folder / "AirVLN.sh").write_text(f'cd "$(dirname "$0")"\n{script or start}')
    return f"unreal://{root}"


def starts(root, scene):
    return (root / f"env_{scene}" / f"env_{scene}" / "starts").read_text().splitlines()


def scene_processes(root):
    return [each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(str(root))]


def episode(name, moves, start=Pose(0, 0, -70, 0), scene=5, **changes):  # noqa: B008 (a tuple)
    poses = [start]
    for action in moves:
        poses.append(after(poses[-1], action))
    return {
        "episode_id": name,
        "trajectory_id": "T",
        "scene_id": scene,
        "instruction": {"instruction_text": "Take off, fly ahead and turn right."},
        "start_position": start.position,
        "start_rotation": start.rotation_wxyz,
        "goals": [{"position": poses[-1].position}],
        "actions": [*moves, 0],
        "reference_path": [[*pose.position, 0, 0, pose.yaw] for pose in poses],
    } | changes


def write_split(folder, episodes, split="train"):
    folder.mkdir(exist_ok=True)
    (folder / f"{split}.json").write_text(json.dumps({"episodes": episodes}, ensure_ascii=False), encoding="utf-8")
    return folder
