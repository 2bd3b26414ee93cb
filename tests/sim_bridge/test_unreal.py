"""The launcher, on scene folders whose AirVLN.sh starts `gela sim`."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from tests.city import SIZES, scene_folder, scene_processes, starts

from gela_sim_bridge import InputError, SimulatorFault
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions
from gela_sim_bridge.unreal.scenes import find_scenes, scene_digest

OPTIONS, POSE = SimulatorOptions(**SIZES, gpus=(4, 5, 6)), Pose(0, 0, -40, 0)


@pytest.fixture
def root(tmp_path):
    yield tmp_path / "my scenes; $(true)"
    assert not psutil.wait_procs(scene_processes(tmp_path), timeout=10)[1] or not scene_processes(tmp_path)


def test_scenes_are_found_at_any_depth_and_through_links(root, tmp_path):
    scene_folder(root, [3])
    scene_folder(tmp_path / "other disk", [12])
    (root / "linked").symlink_to(tmp_path / "other disk")
    (root / "loop").symlink_to(root)
    assert sorted(find_scenes(root)) == [3, 12]
    with pytest.raises(InputError, match="missing scenes: 5, 8"):
        open_simulator(f"unreal://{root}", OPTIONS, tmp_path).showable({3, 5, 8})


def test_a_scene_with_other_content_does_not_get_the_old_ones_grid(root):
    scene_folder(root, [3])
    script = find_scenes(root)[3]
    (packs := script.parent / "AirVLN/Content/Paks").mkdir(parents=True)
    (packs / "AirVLN.pak").write_text("a town")
    before = scene_digest(script)
    (script.parent / "AirVLN/scene.log").touch()
    assert scene_digest(script) == before
    (packs / "AirVLN.pak").write_text("another town")
    assert scene_digest(script) != before


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("echo 'Refusing to run with the root privileges.'; exit 134", "code 134.* ordinary user"),
        ("echo 'Cannot find a compatible Vulkan driver (ICD).' >&2; exit 1", "no Vulkan driver"),
        ("echo 'bind: Address already in use'; exit 1", "took its port"),
        ("echo 'Segmentation fault'; exit 139", "last words were 'Segmentation fault'"),
        ("sleep 600 & sleep 600", "did not answer within 1 s.* raise start_deadline_s"),
    ],
)
def test_a_scene_that_will_not_start_says_why(root, tmp_path, script, advice):
    simulator = open_simulator(scene_folder(root, [3], script), replace(OPTIONS, start_deadline_s=1), tmp_path)
    with pytest.raises(SimulatorFault, match=f"{advice}.* Its log is .*output.log"):
        simulator.capture(0, 3, POSE)


@pytest.mark.slow
def test_two_agents_share_a_process_and_only_one_that_changes_scene_restarts(root, tmp_path):
    with closing(open_simulator(scene_folder(root, [3, 4]), OPTIONS, tmp_path, rank=1)) as simulator:
        first, second = (simulator.capture(agent, 3, POSE) for agent in (0, 1))
        assert (simulator.capture(0, 4, POSE).rgb != first.rgb).any()
        np.testing.assert_equal(simulator.capture(1, 3, POSE), second)
        simulator.capture(1, 4, POSE)
        psutil.wait_procs(scene_processes(root / "env_3"), timeout=10)
        assert (len(starts(root, 3)), len(starts(root, 4)), scene_processes(root / "env_3")) == (1, 1, [])
    flags, _, path = starts(root, 3)[0].partition(" --settings ")
    settings = json.loads(Path(path).read_text())
    assert flags == "-RenderOffscreen -NoSound -NoVSync -GraphicsAdapter=5"
    assert (settings["LocalHostIp"], list(settings["Vehicles"])) == ("127.0.0.1", ["Drone_1", "Drone_2"])


@pytest.mark.slow
def test_a_hung_scene_is_ended_and_started_again(root, tmp_path):
    options = replace(OPTIONS, call_deadline_s=2)
    with closing(open_simulator(scene_folder(root, [3]), options, tmp_path)) as simulator:
        before = simulator.capture(0, 3, POSE)
        for process in scene_processes(root):
            process.suspend()
        with pytest.raises(SimulatorFault, match="timed out"):
            simulator.capture(0, 3, POSE)
        np.testing.assert_equal(simulator.capture(0, 3, POSE), before)
    assert len(starts(root, 3)) == 2


@pytest.mark.slow
def test_scenes_do_not_outlive_a_killed_owner(root, tmp_path):
    script = """
import os, pathlib, sys
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.simulator import *
simulator = open_simulator(sys.argv[1], SimulatorOptions(), pathlib.Path(sys.argv[2]))
simulator.capture(0, 3, Pose(0, 0, -40, 0))
os.kill(os.getpid(), 9)
"""
    owner = subprocess.run([sys.executable, "-c", script, scene_folder(root, [3]), tmp_path], timeout=120)
    psutil.wait_procs(scene_processes(root), timeout=10)
    assert (owner.returncode, len(starts(root, 3)), scene_processes(root)) == (-signal.SIGKILL, 1, [])
