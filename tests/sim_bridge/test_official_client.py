import os
import subprocess
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from tests.processes import server

import gela_core
import gela_sim_bridge
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions


@pytest.mark.slow
def test_the_official_client_gets_our_clients_pixels_from_gela_sim_and_flies_its_multirotor(tmp_path):
    if not os.environ.get("GELA_AIRSIM_PYTHON"):
        pytest.skip("GELA_AIRSIM_PYTHON does not name an interpreter with `airsim`; `make test` makes one")
    pose = Pose(10, -20.5, -31, 0.7)
    city, rotors = ["sim", "--scene", "201", "--port", "0"], ["--mode", "Multirotor", "--clock-speed", "50"]
    with server(*city) as (_, address), server(*city, *rotors) as (_, second):
        port, rotor_port = (each.rpartition(":")[2] for each in (address, second))
        peer = [os.environ["GELA_AIRSIM_PYTHON"], Path(__file__).with_name("official_peer.py")]
        bridge = {
            "PYTHONPATH": os.pathsep.join(str(Path(each.__file__).parents[1]) for each in (gela_core, gela_sim_bridge))
        }
        subprocess.run([*peer, port, tmp_path / "got", rotor_port], check=True, timeout=120, env=os.environ | bridge)
        link = Link("127.0.0.1", int(port), SimulatorOptions())
        with closing(link.client):
            (rgb, depth), grey_depth = link.capture(0, 201, pose), link.capture(0, 1, pose).depth_m

    got = np.load(tmp_path / "got.npz")
    assert [got[name] for name in ("armed", "cancelled", "released")] == [True] * 3
    assert got["landed"].tolist() == [True, False, False, False, False, False]
    np.testing.assert_allclose(got["flown"][:2], [[0, 0, 0, 0], [0, 0, -1.5, 0]], atol=0.1)
    np.testing.assert_allclose(got["flown"][2:, :3], [[1, -2, -10]] * 4, atol=2.5)  # it coasts
    np.testing.assert_allclose(got["flown"][2:, 3], np.radians([90, -30, -30, -30]), atol=0.1)
    assert got["pose"] == pytest.approx(pose, abs=1e-5)
    assert got["camera"] == pytest.approx([*pose.moved(0.5).position, 90], abs=1e-5)
    assert got["back_end_pose"] == pytest.approx(pose.moved(0.5), abs=1e-5)
    assert (got["vehicles"].tolist(), got["other_pose"].any(), got["collided"]) == (
        ["Drone_1", "Drone_2"],
        False,
        False,
    )
    for name in ("raw_0", "back_end_colour"):
        np.testing.assert_array_equal(got[name].reshape(224, 224, 3)[..., ::-1], rgb)
    for name in ("float_2", "back_end_depth"):
        np.testing.assert_array_equal(got[name].reshape(256, 256), depth)
    np.testing.assert_array_equal(got["single"], got["png_0"])
    for kind in range(4):
        np.testing.assert_array_equal(cv2.imdecode(got[f"png_{kind}"], cv2.IMREAD_COLOR).ravel(), got[f"raw_{kind}"])
    np.testing.assert_allclose(got["raw_3"][1::3].reshape(256, 256) / 2.55, grey_depth, rtol=1e-5)
    assert got["float_1"].shape == (144, 256)  # the settings give planar depth no size, so it has AirSim's default
    assert got["float_2"][128, 0] / got["float_1"][72, 0] == pytest.approx(np.sqrt(2), abs=0.01)
