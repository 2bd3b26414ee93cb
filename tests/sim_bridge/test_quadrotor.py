"""`gela sim`'s multirotor has the habits of AirSim's own."""

import csv
import json
import math
import time

import numpy as np
import pytest
from tests.city import serving

from gela_sim_bridge.airsim.client import AirSimClient, CallRefused
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.optics import Placement
from gela_sim_bridge.airsim.structs import Structs
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city_server.airframe import STEP_S
from gela_sim_bridge.city_server.rotors import RotorMethods
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.city_server.vehicle import Quadrotor
from gela_sim_bridge.pose import Pose

MEADOW = Pose(1000, 1000, 0, 0)
NO_TURN = {"is_rate": True, "yaw_or_rate": 0}


class Bench:
    """A quadrotor whose clock moves only when the test says so."""

    def __init__(self, pose=MEADOW, gamepad=False):
        self.quadrotor, self.steps = Quadrotor(build_city(201), gamepad), 0
        self.quadrotor.place(pose)
        self.methods = RotorMethods(lambda _: self.quadrotor, self, Structs(as_arrays=False)).by_name()

    now_ns = property(lambda self: round(self.steps * STEP_S * 1e9))
    motion = property(lambda self: self.quadrotor.motion())

    def begin(self, quadrotor, manoeuvre):
        return quadrotor.begin(manoeuvre)

    def call(self, method, *arguments):
        answer = self.methods[method](*arguments, "")
        while self.quadrotor.busy:
            self.wait(STEP_S)
        return self.quadrotor.answers.pop()[1] if self.quadrotor.answers else answer

    def wait(self, seconds):
        """Returns the positions meanwhile."""
        positions = []
        for _ in range(round(seconds / STEP_S)):
            self.steps += 1
            self.quadrotor.step(self.now_ns)
            positions.append(self.quadrotor.airframe.position)
        return np.array(positions)

    def move(self, pose, speed_m_s, timeout_s=30):
        return self.call("moveToPosition", *pose.position, speed_m_s, timeout_s, 0, NO_TURN, -1, 1)


def hovering(pose=MEADOW._replace(z=-50), gamepad=False):  # noqa: B008 (a tuple)
    bench = Bench(pose, gamepad)
    bench.call("enableApiControl", True)
    bench.call("moveByVelocity", 0, 0, 0, 3, 0, NO_TURN)
    return bench


def test_a_take_off_rises_a_metre_and_a_half_and_answers_false():
    bench = Bench()
    bench.call("enableApiControl", True)
    assert bench.call("takeoff", 30) is False
    assert (bench.motion.position[2], bench.steps * STEP_S) == pytest.approx((-1.5, 3.5), rel=0.1)
    bench.call("moveByVelocity", 1, 0, 0, 1, 0, NO_TURN)
    with pytest.raises(ValueError, match="moving"):
        bench.call("takeoff", 30)
    assert (bench.call("land", 60), bench.motion.position[2]) == (True, 0)


def test_a_move_ends_without_braking_and_the_drone_coasts_and_comes_back():
    bench = hovering()
    assert bench.move(bench.quadrotor.pose.moved(5), 3)
    ended = bench.motion
    coasted = bench.wait(30)[:, 0] - ended.position[0]
    assert (ended.speed_m_s, coasted.max()) == pytest.approx((2.5, 1.4), abs=0.2)
    assert (9 <= ended.tilt_deg <= 13, abs(coasted[-1]) < 0.3) == (True, True)


def test_a_move_shorter_than_the_lookahead_and_a_hover_do_nothing():
    bench = hovering()
    began = bench.steps
    assert (bench.move(bench.quadrotor.pose.moved(down_m=-2), 10), bench.steps) == (False, began)
    bench.wait(1)
    bench.call("enableApiControl", True)
    assert bench.call("hover") is False
    assert bench.wait(1)[-1, 2] > -47


@pytest.mark.parametrize(("gamepad", "fall_m"), [(False, 11), (True, 2.8)])
def test_a_released_drone_falls_or_with_a_gamepad_sinks(gamepad, fall_m):
    assert Bench(gamepad=gamepad).call("getMultirotorState")["landed_state"] == gamepad
    bench = hovering(gamepad=gamepad)
    bench.call("enableApiControl", False)
    assert bench.wait(2)[-1, 2] + 50 == pytest.approx(fall_m, rel=0.15)


@pytest.mark.parametrize(("yaw_deg", "stays"), [(0, True), (40, True), (65, False), (115, False), (-140, True)])
def test_it_holds_its_place_only_while_it_faces_roughly_north_or_south(yaw_deg, stays):
    bench = hovering(Pose(1000, 1000, -50, math.radians(yaw_deg)))
    bench.call("moveByVelocity", 0.15, 0, 0, 2, 0, NO_TURN)
    place = bench.motion.position
    assert (np.linalg.norm(bench.wait(70)[-1000:] - place, axis=1).max() < 0.1) == stays


def test_it_pushes_at_a_wall_until_its_timeout_and_the_contact_is_told_once():
    tower = next(each for each in build_city(201).landmarks if each.kind == "skyscraper")
    start = Pose(tower.centre[0] - tower.half_width_m - 3, tower.centre[1], -30, 0)
    bench = hovering(start)
    began = bench.steps
    assert (bench.move(start.moved(10), 3, timeout_s=8), (bench.steps - began) * STEP_S) == (False, 8)
    assert bench.motion.position[0] <= start.x + 2.5
    (told, contact), (told_again, same) = bench.quadrotor.read_contact(), bench.quadrotor.read_contact()
    assert (told, told_again, contact.normal.tolist(), same is contact) == (True, False, [-1, 0, 0], True)


def test_airsims_recorded_flight_is_replayed_closely(reference):
    """Each call is made at its recorded time. The recording's ground is half a metre below its origin."""
    folder, shift = reference / "golden" / "airlib", np.array([MEADOW.x, MEADOW.y, -0.499])
    bench, seen = Bench(), []
    for line in (folder / "calls.txt").read_text().splitlines():
        time_s, method, rest = line.split(" ", 2)
        bench.wait(float(time_s) - bench.steps * STEP_S)
        if method == "simGetImages":
            seen.append([*bench.motion.position - shift, *bench.motion.velocity])
        elif method in bench.methods:
            *arguments, _ = json.loads(rest.partition(" ->")[0])
            if method == "moveToPosition":
                arguments[:3] += shift
            bench.call(method, *arguments)
    with (folder / "flight.csv").open() as file:
        frames = [row for row in csv.DictReader(file) if row["event"] == "frame"]
    columns = ("north_m", "east_m", "down_m", "v_north", "v_east", "v_down")
    errors = np.array(seen) - [[float(row[name]) for name in columns] for row in frames]
    worst_m, worst_m_s = np.linalg.norm(errors.reshape(-1, 2, 3), axis=2).max(axis=0)
    print(f"Over {len(frames)} frames: {worst_m:.2f} m and {worst_m_s:.2f} m/s at most")
    assert worst_m <= 0.5
    assert worst_m_s <= 0.7


@pytest.fixture
def client(request):
    settings = {"SimMode": "Multirotor", "ClockSpeed": getattr(request, "param", 20), "Vehicles": {"A": {}, "B": {}}}
    with serving(CityService(201, json.dumps(settings)).methods()) as port:
        yield (connected := AirSimClient("127.0.0.1", port))
        connected.close()


@pytest.mark.parametrize("client", [0.1], indirect=True)
def test_a_slow_clock_slows_manoeuvres(client):
    began = time.monotonic()
    assert client.call("moveByVelocity", 0, 0, 0, 0.04, 0, NO_TURN, "A")
    assert time.monotonic() - began > 0.3


def test_a_pause_holds_every_vehicle(client):
    client.call("simPause", True)
    for name in "AB":
        client.call("enableApiControl", True, name)
        client.set_pose(name, Pose(0, 0, -900, 0))
    before = client.rotor_state("A").time_ns
    time.sleep(0.05)
    assert ([client.pose(name).z for name in "AB"], client.rotor_state("B").time_ns) == ([-900, -900], before)
    client.call("simPause", False)
    time.sleep(0.05)
    assert all(client.pose(name).z > -900 for name in "AB")


def test_a_camera_tilts_with_its_vehicle_and_can_be_turned(client):
    def lens(camera):
        (image,) = client.images("A", [ImageRequest(camera, ImageType.DEPTH_PLANAR, pixels_as_float=True)])
        return Placement.of(image.position, image.rotation_wxyz), image.data

    client.call("enableApiControl", True, "A")
    client.set_pose("A", MEADOW._replace(z=-900))
    client.call("moveByVelocity", 3, 0, 0, 0.5, 0, NO_TURN, "A")
    client.call("simPause", True)
    body = client.placement("A")
    assert body.rotation.magnitude() > 0.01
    assert (body.mount_of(lens("front_center")[0]).rotation.magnitude()) == pytest.approx(0, abs=1e-4)
    client.set_pose("A", MEADOW._replace(z=-7))
    client.mount_camera("A", "0", lens("front_center")[0].mount_of(lens("bottom_center")[0]))
    np.testing.assert_allclose(lens("front_center")[1], 7, 1e-3)
    with pytest.raises(CallRefused, match="no camera 'tail'"):
        client.mount_camera("A", "tail", body)
