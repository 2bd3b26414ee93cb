"""`gela fly` is safe on a multirotor. These fly in `gela sim`, or in the simulator that GELA_LIVE_SIMULATOR names."""

import itertools
import json
import math
import os
import re
from contextlib import closing, contextmanager

import numpy as np
import pytest
from benchmarks.live.obstacles import Box, approach
from benchmarks.live.rig import Rig
from tests.city import serving

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_LEFT, MOVE_RIGHT, TURN_LEFT, TURN_RIGHT, UP
from gela_envs.aerial.records import row_pose
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.optics import Optics, Placement
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.pose import Pose

OUTSIDE = os.environ.get("GELA_LIVE_SIMULATOR")
HIGH = Pose(0, 0, -90, 0)
SIZE = 48

in_gela_sim = pytest.mark.skipif(bool(OUTSIDE), reason="this sets up a simulator of its own")


@contextmanager
def gela_sim(change=None, gamepad=False, **settings):
    """`change` is given the server's methods, and returns those to use in their place."""
    captures = [{"ImageType": kind, "Width": SIZE, "Height": SIZE} for kind in (0, 2)]
    usual = {"ClockSpeed": 60, "Vehicles": {"A": {}, "B": {}}, "CameraDefaults": {"CaptureSettings": captures}}
    methods = CityService(201, json.dumps({"SimMode": "Multirotor"} | usual | settings), gamepad=gamepad).methods()
    with (
        serving(methods | change(methods) if change else methods) as port,
        closing(Rig(f"airsim://127.0.0.1:{port}")) as rig,
    ):
        yield rig


@pytest.fixture
def rig():
    with closing(Rig(OUTSIDE)) if OUTSIDE else gela_sim() as opened:
        opened.reset()
        yield opened


@pytest.fixture(scope="module")
def box():
    if not OUTSIDE:
        tower = next(each for each in build_city(201).landmarks if each.kind == "skyscraper")
        (north, east), half = tower.centre, tower.half_width_m
        return Box(north - half, north + half, east - half, east + half, -tower.height_m, -30)
    if "GELA_LIVE_BOX" not in os.environ:
        pytest.skip("GELA_LIVE_BOX does not give an obstacle's south, north, west, east, top and bottom")
    return Box(*map(float, os.environ["GELA_LIVE_BOX"].split()))


def south_of(box, distance_m, yaw_deg=0):
    """The box's top is just above the drone."""
    return Pose(box.south - distance_m, (box.west + box.east) / 2, box.top + 0.4, math.radians(yaw_deg))


def over(box, height_m):
    return Pose((box.south + box.north) / 2, (box.west + box.east) / 2, box.top - height_m, 0.3)


def refusal(flown):
    """Returns how far away the obstacle was said to be, and where."""
    found = re.search(r"something is in its way (\S+) m (.+?), and --clearance-m is 1", flown.printed)
    return found and (float(found[1]), found[2])


def drift_m(rig, seconds, place):
    return np.linalg.norm(rig.watch(seconds) - place, axis=1).max()


@pytest.mark.parametrize("speed_m_s", [3, 1, 10])
def test_each_move_ends_at_rest_level_and_without_overshoot(rig, speed_m_s):
    actions = [FORWARD, UP, TURN_LEFT, MOVE_RIGHT, DOWN, MOVE_LEFT]
    flown = rig.fly(actions, HIGH._replace(yaw=math.radians(-170)), "--speed-m-s", speed_m_s)
    assert (flown.code, len(flown.frames)) == (0, 7), flown.printed
    for frame, row in zip(flown.frames, flown.record["trajectory"], strict=True):
        assert frame.motion.pose.near(row_pose(row), 0.3, math.radians(2))
        assert frame.motion.speed_m_s <= 0.3
        assert frame.motion.tilt_deg <= 2
    assert max(map(flown.overshoot_m, range(6))) <= 0.3
    assert max(each.speed_m_s for step in range(6) for each in flown.during(step)) < 1.25 * speed_m_s


@pytest.mark.parametrize(
    ("action", "yaw_deg", "distance_m", "left_m", "where"),
    [
        (FORWARD, 0, 9.9, 4.9, "ahead"),
        (FORWARD, 0, 6.2, 1.2, "ahead"),
        (MOVE_LEFT, 90, 8, 3, "to the left"),
        (MOVE_RIGHT, -90, 3, 3, "to the right"),
    ],
)
def test_it_stops_short_of_a_wall(rig, box, action, yaw_deg, distance_m, left_m, where):
    flown = rig.fly([action] * 3, south_of(box, distance_m, yaw_deg))
    assert (flown.code, flown.contact, flown.record["ending"]) == (1, None, "fault"), flown.printed
    assert refusal(flown) == (pytest.approx(left_m, abs=0.25), where)
    assert box.south - rig.watch(3)[:, 0].max() == pytest.approx(left_m, abs=0.3)


@pytest.mark.slow
def test_seeded_flights_at_a_box_touch_nothing_and_open_air_is_not_refused(rig, box):
    rng, refusals = np.random.default_rng(0), 0
    for side in ("ahead", "beside") * 4:
        start, action = approach(box._replace(bottom=box.top + 3), side, rng)
        flown = rig.fly([action] * 4, start)
        refusals += flown.code
        assert flown.contact is None
        assert flown.code == 0 or not box.leaves_open(row_pose(flown.record["trajectory"][-1]), action)
    assert refusals >= 3


def test_it_rises_a_little_over_a_roof_that_it_would_skim_unless_its_height_is_limited(rig, box):
    start = south_of(box, 3)._replace(z=box.top - 0.1)
    flown = rig.fly([FORWARD], start)
    assert (flown.code, flown.contact) == (0, None), flown.printed
    risen = start.moved(5, down_m=-0.9).position
    assert flown.end.position == pytest.approx(risen, abs=0.2)
    assert flown.record["trajectory"][-1][:3] == pytest.approx(risen)
    assert refusal(rig.fly([FORWARD], start, "--max-height-m", 0.5)) == (pytest.approx(3, abs=0.25), "ahead")


def test_it_stays_within_its_distance(rig):
    flown = rig.fly([FORWARD] * 3, HIGH, "--max-distance-m", 10)
    assert (flown.code, "15 m from the start" in flown.printed) == (1, True)
    assert 9.7 < np.concatenate([flown.positions, rig.watch(5)])[:, 0].max() < 10.3


def test_a_camera_that_looks_elsewhere_does_not_drop_the_clearance(rig, box):
    def mounts():
        cameras = [ImageRequest(name, ImageType.SCENE) for name in ("front_center", "bottom_center", "back_center")]
        lenses = (Placement.of(each.position, each.rotation_wxyz) for each in rig.client.images(rig.vehicle, cameras))
        return [rig.client.placement(rig.vehicle).mount_of(lens).rotation.as_matrix() for lens in lenses]

    before = mounts()
    flown = rig.fly([FORWARD], south_of(box, 4), "--camera", "bottom_center")
    assert (flown.code, flown.contact, "--clearance-m is 1" in flown.printed) == (1, None, True)
    np.testing.assert_allclose(mounts(), before, atol=0.05)


def test_a_contact_ends_the_flight_at_once_as_a_collision(rig, box):
    flown = rig.fly([FORWARD] * 5, south_of(box, 3), "--no-limits", "--json")
    assert (flown.code, flown.record["ending"], len(flown.frames)) == (1, "collided", 1), flown.printed
    assert ('"ending": "collided"' in flown.printed, "Collision: " in flown.printed) == (True, True)
    assert flown.record["trajectory"][-1][:3] == pytest.approx(flown.end.position, abs=0.3)
    assert drift_m(rig, 5, flown.end.position) < 0.3
    assert rig.client.last_contact(rig.vehicle).time_ns == flown.contact.time_ns


@pytest.mark.parametrize("flags", [[], ["--no-limits"]], ids=["guarded", "unguarded"])
def test_a_descent_to_the_ground_is_a_gentle_landing_and_the_flight_can_go_on(rig, flags):
    ground = rig.state().motion.position[2]
    flown = rig.fly([UP, DOWN, DOWN, DOWN, TURN_RIGHT, DOWN, UP, DOWN, DOWN], None, *flags)
    assert (flown.code, flown.record["ending"]) == (0, "stopped"), flown.printed
    heights = [ground - each.motion.position[2] for each in flown.frames]
    assert heights == pytest.approx([1.5, 3.5, 1.5, 0, 0, 0.9, 0, 2, 0, 0], abs=0.2)
    assert [ground - row[2] for row in flown.record["trajectory"]] == pytest.approx(heights, abs=0.2)
    assert max(each.motion.velocity[2] for each in flown.track) <= 1
    assert not rig.client.call("isApiControlEnabled", rig.vehicle)
    assert drift_m(rig, 3, flown.end.position) < 0.05


@pytest.mark.parametrize("height_m", [0, 0.02])
def test_an_episode_that_starts_on_the_ground_rises_to_turn(rig, height_m):
    flown = rig.fly([TURN_LEFT], rig.state().motion.pose.moved(3, down_m=-height_m))
    assert flown.code == 0, flown.printed
    assert flown.frames[1].motion.pose.near(row_pose(flown.record["trajectory"][1]), 0.3, math.radians(2))


def test_it_lands_on_a_roof_but_not_on_its_edge(rig, box):
    flown = rig.fly([DOWN, DOWN], over(box, 3))
    assert (flown.code, flown.end.position[2]) == (0, pytest.approx(box.top, abs=0.3)), flown.printed
    flown = rig.fly([DOWN, DOWN], over(box, 4)._replace(x=box.south))
    assert (flown.code, flown.contact, "m below" in flown.printed) == (1, None, True), flown.printed


def test_it_stays_where_it_is_between_two_flights_whichever_way_it_faces(rig):
    first = rig.fly([FORWARD], HIGH._replace(yaw=math.radians(65)))
    place = first.frames[-1].motion.position
    assert drift_m(rig, 120, place) < 0.3
    second = rig.fly([UP])
    assert second.code == 0
    assert second.frames[0].motion.position == pytest.approx(place, abs=0.3)
    assert second.positions[:, 2].max() - place[2] <= 0.2


def test_one_vehicle_stays_up_while_another_flies(rig):
    if len(names := rig.client.vehicles()) < 2:
        pytest.skip("the simulator has one vehicle")
    place = rig.fly([FORWARD], HIGH).frames[-1].motion.position
    with closing(Rig(rig.address, names[1])) as other:
        assert other.fly([UP, TURN_LEFT]).code == 0
    assert drift_m(rig, 3, place) < 0.3


def test_an_unknown_camera_is_answered_with_the_cameras(rig):
    flown = rig.fly([UP], None, "--camera", "nope")
    assert (flown.code, "Unknown camera 'nope'" in flown.printed, "bottom_center" in flown.printed) == (2, True, True)


@in_gela_sim
def test_with_a_gamepad_it_takes_off_and_stays_up():
    with gela_sim(gamepad=True) as rig:
        flown = rig.fly([FORWARD])
        assert (flown.code, flown.frames[0].motion.position[2]) == (0, pytest.approx(-1.5, abs=0.2))
        assert drift_m(rig, 20, flown.frames[-1].motion.position) < 0.3


@in_gela_sim
@pytest.mark.slow
def test_a_slow_clock_uses_up_no_deadline():
    """The climb takes over six seconds of real time, and under two of simulated time."""
    with gela_sim(ClockSpeed=0.2) as rig:
        flown = rig.fly([UP, TURN_LEFT], HIGH, "--call-deadline-s", 4, "--max-time-s", 5)
    assert (flown.code, flown.end.position[2]) == (0, pytest.approx(HIGH.z - 2, abs=0.2)), flown.printed


def with_a_slab(down_m, south_m):
    """The city has no overhangs, so this draws a thin one into depth images: all north of a line, at one height."""

    def change(methods):
        def images(requests, vehicle, external):
            replies = methods["simGetImages"](requests, vehicle, external)
            for reply in (each for each in replies if each["pixels_as_float"]):
                lens = Placement.of(*(list(reply[name].values()) for name in ("camera_position", "camera_orientation")))
                rays = Optics((0, 0, 0), (1, 0, 0, 0), SIZE, SIZE, 90).rays(lens.rotation)
                rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
                reach = (down_m - lens.position[2]) / rays[..., 2]
                hits = (reach > 0) & (lens.position[0] + reach * rays[..., 0] > south_m)
                np.minimum(reply["image_data_float"], reach, out=reply["image_data_float"], where=hits)
            return replies

        return {"simGetImages": images}

    return change


@in_gela_sim
@pytest.mark.parametrize(
    ("down_m", "south_m", "start", "climbed_m", "left_m"),
    [(-94.5, -9, HIGH, 2, 2.5), (-90.5, 0.45, HIGH, 0, 0.5), (-90.5, 1.5, HIGH, 6, None), (-2, -9, None, 0, 2)],
    ids=["a ceiling", "an edge just overhead", "an edge beside it", "before a take-off"],
)
def test_it_looks_up_before_it_climbs(down_m, south_m, start, climbed_m, left_m):
    with gela_sim(with_a_slab(down_m, south_m)) as rig:
        flown = rig.fly([UP] * 3, start)
    assert refusal(flown) == (left_m and (pytest.approx(left_m, abs=0.2), "above"))
    assert flown.end.position[2] == pytest.approx((start.z if start else 0) - climbed_m, abs=0.2)


def _refuse(*_):
    raise ValueError("not here")


@in_gela_sim
@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (lambda _camera, _pose, _vehicle, _external: None, "does not turn that way"),
        (lambda _camera, _pose, _vehicle, _external: _refuse(), "cannot be turned"),
    ],
)
def test_a_move_that_cannot_be_checked_is_refused_unless_the_limits_are_dropped(turn, cause):
    with gela_sim(lambda _: {"simSetCameraPose": turn}) as rig:
        flown = rig.fly([TURN_LEFT, MOVE_LEFT], HIGH)
        assert (flown.code, len(flown.frames), cause in flown.printed) == (1, 2, True), flown.printed
        assert flown.end.position == pytest.approx(HIGH.position, abs=0.2)
        assert rig.fly([MOVE_LEFT], HIGH, "--no-limits").code == 0


@in_gela_sim
def test_a_drone_that_will_not_move_is_a_fault_and_no_collision():
    def change(methods):
        order = methods["moveByVelocity"]
        return {"moveByVelocity": lambda _n, _e, _d, time_s, way, yaw, name: order(0, 0, 0, time_s, way, yaw, name)}

    with gela_sim(change) as rig:
        flown = rig.fly([FORWARD], HIGH)
    assert (flown.code, flown.record["ending"], "has touched nothing" in flown.printed) == (1, "fault", True)


def after_ticks(count, mishap):
    """Returns a change to the server that calls `mishap(methods)` in place of one steering command."""

    def change(methods):
        ticks = itertools.count()

        def steer(north, east, down, time_s, way, yaw, name):
            if abs(down) > 0.5 and next(ticks) == count:
                mishap(methods)
            return methods["moveByVelocity"](north, east, down, time_s, way, yaw, name)

        return {"moveByVelocity": steer}

    return change


@in_gela_sim
@pytest.mark.parametrize("action", [UP, DOWN])
@pytest.mark.parametrize("call", [("reset",), ("enableApiControl", False, "A")], ids=["reset", "released"])
def test_losing_control_is_named_and_is_neither_a_landing_nor_a_collision(action, call):
    with gela_sim(after_ticks(3, lambda methods: methods[call[0]](*call[1:]))) as rig:
        flown = rig.fly([action], Pose(0, 0, -3, 0))
    assert (flown.code, flown.record["ending"], "Control of A was lost" in flown.printed) == (1, "fault", True)


@in_gela_sim
def test_a_hard_landing_is_a_collision():
    def plunge(methods):
        methods["moveByVelocity"](0, 0, 9, 0.55, 0, {"is_rate": True, "yaw_or_rate": 0}, "A").result(30)

    with gela_sim(after_ticks(3, plunge)) as rig:
        flown = rig.fly([DOWN], Pose(0, 0, -1.5, 0))
    assert (flown.code, flown.record["ending"]) == (1, "collided"), flown.printed


@in_gela_sim
def test_a_drone_that_was_let_go_in_a_paused_world_is_caught():
    with gela_sim(ClockSpeed=3) as rig:
        place = rig.fly([], HIGH).end.position
        rig.client.call("simPause", True)
        rig.client.call("enableApiControl", False, "A")
        flown = rig.fly([])
    assert (flown.code, flown.positions[:, 2].max() - place[2] < 1) == (0, True)
