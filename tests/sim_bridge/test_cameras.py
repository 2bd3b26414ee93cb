"""`gela sim` draws the cameras that its settings describe."""

import json
import math
from contextlib import closing, contextmanager

import numpy as np
import pytest
from tests.city import serving

from gela_sim_bridge import InputError
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.live.drone import LiveDrone
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions

POSE = Pose(10, -20, -30, 0.7)


@contextmanager
def simulator(size=32, field_of_view=90, **mount):
    captures = [{"ImageType": kind, "Width": size, "Height": size, "FOV_Degrees": field_of_view} for kind in (0, 1, 2)]
    settings = {"Vehicles": {"Scout": {"Cameras": {"nose": mount | {"CaptureSettings": captures}}}}}
    with serving(CityService(201, json.dumps(settings)).methods()) as port:
        yield port


def depth(pose=POSE, kind=ImageType.DEPTH_PERSPECTIVE, **camera):
    with simulator(**camera) as port, closing(AirSimClient("127.0.0.1", port)) as client:
        client.set_pose("Scout", pose)
        return client.images("Scout", [ImageRequest("nose", kind, pixels_as_float=True)])[0].data.reshape(32, 32)


@pytest.mark.parametrize(
    ("camera", "like"),
    [
        ({"size": 64, "field_of_view": 2 * math.degrees(math.atan(2))}, POSE),
        ({"X": 0, "Y": 2, "Z": 1.5}, POSE.moved(-0.5, 2, 1.5)),
    ],
)
def test_a_live_flight_sees_what_the_benchmarks_camera_would_from_there(camera, like):
    options = SimulatorOptions(32, 32)
    with simulator(**camera) as port, closing(LiveDrone(f"airsim://127.0.0.1:{port}", options)) as drone:
        np.testing.assert_allclose(drone.capture(0, 201, POSE).depth_m, render(build_city(201), like, 32, 32)[1], 1e-3)


@pytest.mark.slow
def test_a_camera_may_be_turned_rolled_or_pointed_down():
    plain = depth(X=0)
    np.testing.assert_allclose(depth(X=0, Yaw=90), depth(POSE.moved(turn_rad=math.pi / 2), X=0), 1e-3)
    np.testing.assert_allclose(depth(X=0, Roll=90), np.rot90(plain), 1e-3)
    over_grass = Pose(900, 900, -30, 0)
    np.testing.assert_allclose(depth(over_grass, ImageType.DEPTH_PLANAR, Pitch=-90, field_of_view=60), 30, 1e-3)


def test_settings_that_are_deep_or_hold_a_huge_number_are_served_or_refused():
    assert CityService(201, f'{{"Other": {"9" * 9000}}}').settings.vehicles == {}
    with pytest.raises(InputError, match="Mend AirSim"):  # noqa: PT012 (the depth at which it does is Python's)
        for depth in (*range(850, 1000), 100_000):
            CityService(201, f'{{"Other": {"[" * depth}{"]" * depth}}}')
