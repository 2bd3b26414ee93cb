"""`gela sim --port N`."""

import json
import sys
from pathlib import Path
from typing import Literal

import tyro

from gela_sim_bridge.airsim.client import Dialect
from gela_sim_bridge.airsim.server import RpcServer
from gela_sim_bridge.airsim.settings import DEFAULT_PORT, benchmark_settings, read_settings
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.simulator import SimulatorOptions


def command(
    scene: str = "101",
    port: int | None = None,
    settings: Path | None = None,
    rgb_size: int = 224,
    depth_size: int = 256,
    dialect: Dialect = "airsim",
    mode: Literal["ComputerVision", "Multirotor"] = "ComputerVision",
    clock_speed: float = 1.0,
    gamepad: bool = False,
) -> None:
    """Serve a built-in city or a map's scene over AirSim's protocol, on loopback. It is not Unreal.

    Args:
        scene: Any number seeds a city. Built-in episodes are in 101 to 140 (train) and 201 to 208 (val_unseen).
            Or a folder: one that `gela scene` has made, or the one that holds map2seq/.
        port: By default the settings' ApiServerPort, or 41451. 0 takes a free one.
        settings: An AirSim settings.json, for the port, vehicles and frame sizes. By default, AerialVLN's.
        rgb_size: Without --settings: the colour frame's side in pixels.
        depth_size: Without --settings: the depth frame's side in pixels.
        dialect: Answer as AirSim 1.8, Colosseum 2.3 or Cosys-AirSim does.
        mode: Without --settings: AirSim's SimMode. A multirotor has weight and momentum, as AirSim's has.
        clock_speed: Without --settings: how many times faster than real time a multirotor flies.
        gamepad: Give each multirotor a gamepad whose sticks are centred.
    """
    sizes = SimulatorOptions(rgb_size, depth_size)  # which checks them
    if settings:
        _, text = read_settings(settings)
    else:
        usual = benchmark_settings(DEFAULT_PORT, vehicles=2, rgb_size=sizes.rgb_size, depth_size=sizes.depth_size)
        text = json.dumps(usual | {"SimMode": mode, "ClockSpeed": clock_speed})
    shown = int(scene) if scene.removeprefix("-").isdecimal() else _scene_folder(Path(scene).expanduser())
    service = CityService(shown, text, dialect, gamepad)
    with RpcServer(service.settings.api_server_port if port is None else port, service.methods()) as server:
        print(f"airsim://127.0.0.1:{server.port}", flush=True)
        what = "built-in city" if isinstance(shown, int) else "the scene in"
        print(f"Showing {what} {scene}. Ctrl-C ends it.", file=sys.stderr)
        server.serve_forever()


def _scene_folder(folder: Path) -> Path:
    has_graph = (folder / "graph").is_dir() or (folder / "map2seq/graph").is_dir()
    if not has_graph:
        return folder
    from gela_envs.aerial.map2seq.task import MAP2SEQ  # slow to import

    return MAP2SEQ.options(data=folder).map_folder


def main(arguments: list[str]) -> None:
    unreal_flags = ("-RenderOffscreen", "-NoSound", "-NoVSync", "-GraphicsAdapter=")
    # Unreal's own flags are ignored, so that an AirVLN.sh can pass all its arguments on.
    tyro.cli(command, args=[each for each in arguments if not each.startswith(unreal_flags)], prog="gela sim")
