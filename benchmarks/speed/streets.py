"""Scenes from maps: making them, and flying in Manhattan against flying in a built-in city."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.harness import Settings, Side, interleaved, print_ratio, print_row

from gela_envs import Behaviour, find_task, rollout

_EPISODES = 16
_BUILD_MANHATTAN = (
    "import sys; from gela_envs import find_task; find_task('map2seq').options(data=sys.argv[1]).map_folder"
)


def frames(settings: Settings) -> None:
    """The teacher flies in each, and is given whole observations. In Manhattan those have the signs too."""
    for sizes in ({}, {"rgb_size": 64, "depth_size": 64}):
        sides = {
            "Manhattan": _flying("map2seq", data=settings.data, split="held_out", **sizes),
            "city": _flying("aerial", split="val_unseen", **sizes),
        }
        timings = interleaved(sides, settings.rounds or 3)
        work = f"Flying in Manhattan{', at 64 pixels' * bool(sizes)}; against a built-in city"
        print_ratio(work, timings["Manhattan"], timings["city"], "frames", 0.7)


def scenes(settings: Settings) -> None:
    """Times whole commands: for each map in the data's maps/, and for map2seq's area with an empty cache."""
    assert settings.data is not None
    with tempfile.TemporaryDirectory() as folder:
        gela = Path(sys.executable).with_name("gela")
        for path in sorted((settings.data / "maps").glob("*.osm*")):
            _time(f"`gela scene {path.name}`", [gela, "scene", path, "--out", Path(folder, path.name)], folder, 10)
        _time("map2seq's whole area", [sys.executable, "-c", _BUILD_MANHATTAN, settings.data], folder, 60)


def _flying(task: str, split: str, **settings: object) -> Side:
    world = find_task(task).options(split=f"{split}@{_EPISODES}", **settings).open(2)
    behaviour = Behaviour(keep_observations=False)

    def fly() -> int:
        return sum(each.decisions for each in rollout(world, None, range(_EPISODES), behaviour, lambda _: None))

    return Side(fly)


def _time(work: str, command: list, cache: str, most_s: float) -> None:
    began = time.perf_counter()
    subprocess.run(
        command, check=True, capture_output=True, timeout=10 * most_s, env=os.environ | {"GELA_CACHE": cache}
    )
    took_s = time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # the most of any command so far
    print_row(
        work, f"{took_s:.1f} s, {gigabytes:.2f} GB", (f"≤ {most_s} s and 2 GB", took_s <= most_s and gigabytes <= 2)
    )
