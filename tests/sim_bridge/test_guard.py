"""The geometry of looking before a move, and of steering through one."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim.images import Image
from gela_sim_bridge.airsim.optics import Optics, Placement
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.airsim.structs import Motion
from gela_sim_bridge.live import steering
from gela_sim_bridge.live.guard import Guard, Unsafe, room_m
from gela_sim_bridge.live.lookout import Lookout
from gela_sim_bridge.pose import Pose

OPTICS = Optics((0, 0, 0), (1, 0, 0, 0), 128, 72, 90)
HERE = Pose(3, -4, -20, 0.8)
angles = st.floats(-math.pi, math.pi)


class Scene:
    """A client whose one camera sees what `depth_m(lens, rays)` says, from a vehicle that is a little tilted."""

    def __init__(self, depth_m):
        self._depth_m = depth_m
        self.body = Placement(np.array(HERE.position, float), Rotation.from_euler("ZYX", [HERE.yaw, 0.03, -0.02]))
        self.socket = Placement(np.array([-0.5, 0, 0]), Rotation.from_euler("Z", math.pi))
        self.mount = Placement(np.array([0, 0.1, 0]), Rotation.from_euler("Y", 0.2))

    def placement(self, _vehicle):
        return self.body

    def mount_camera(self, _vehicle, _camera, mount):
        self.mount = mount

    def images(self, _vehicle, _requests):
        lens = self.body.carrying(self.socket).carrying(self.mount)
        rays = OPTICS.rays(lens.rotation).reshape(-1, 3)
        depth_m = self._depth_m(lens.position - HERE.position, rays / np.linalg.norm(rays, axis=1, keepdims=True))
        return [Image(depth_m.astype(np.float32), OPTICS.width, OPTICS.height, lens.position, lens.rotation_wxyz, "")]

    def lookout(self, settings="{}"):
        return Lookout(lambda: self, Settings.parse(settings, "Settings"), "Drone", "front_center")


def ball(centre, radius_m):
    def depth_m(lens, rays):
        nearest = rays @ (centre - lens)
        squared = radius_m**2 - np.sum((centre - lens) ** 2) + nearest**2
        return np.where((squared > 0) & (nearest > 0), nearest - np.sqrt(squared.clip(0)), np.inf)

    return depth_m


def ground(below_m, slope_deg=0):
    def depth_m(lens, rays):
        normal = np.array([math.sin(math.radians(slope_deg)), 0, math.cos(math.radians(slope_deg))])
        reach = (np.array([0, 0, below_m]) - lens) @ normal / (rays @ normal)
        return np.where(reach > 0, reach, np.inf)

    return depth_m


@given(bearing=angles, rise=st.sampled_from([0, 1, -1]), along_m=st.floats(1, 6), around=angles, aside=st.floats(0, 1))
def test_a_ball_in_the_drones_way_is_seen_and_one_beside_it_is_not(bearing, rise, along_m, around, aside):
    turn = Rotation.from_euler("ZY", [bearing, rise * math.pi / 2])
    direction = turn.apply([1, 0, 0])
    across = turn.apply([0, math.cos(around), math.sin(around)])
    body = across * (0.7, 0.7, 0.25) * aside
    inside, outside = (Scene(ball(along_m * direction + offset, 0.15)) for offset in (body, 1.1 * across))
    assert room_m(inside.lookout().look(direction), direction) == pytest.approx(along_m - 0.15, abs=0.15)
    assert room_m(outside.lookout().look(direction), direction) > 50
    np.testing.assert_allclose(
        [*inside.mount.position, *inside.mount.rotation.as_rotvec()], [0, 0.1, 0, 0, 0.2, 0], atol=1e-9
    )


@pytest.mark.parametrize(
    ("depth_m", "can_land", "descent_m"),
    [
        (ground(9), True, 2),
        (ground(2.8), True, 2),
        (ground(2.4), True, 2.7),
        (ground(1, slope_deg=8), True, 1.2),
        (ground(2.8), False, None),
        (ground(2, slope_deg=30), True, None),
        (ball(np.array([0.2, 0, 2.5]), 0.3), True, None),
        (lambda _, rays: np.zeros(len(rays)), True, None),
        (lambda _, rays: np.full(len(rays), np.nan), True, None),
    ],
)
def test_only_level_ground_may_be_descended_onto(depth_m, can_land, descent_m, monkeypatch):
    monkeypatch.setattr("gela_sim_bridge.airsim.frames.until_good.sleep", lambda seconds: None)
    guard = Guard(Scene(depth_m).lookout(), 1, can_land)
    if descent_m is None:
        with pytest.raises(Unsafe):
            guard.aim(HERE, HERE.moved(down_m=2))
    else:
        assert guard.aim(HERE, HERE.moved(down_m=2)).z - HERE.z == pytest.approx(descent_m, abs=0.05)


def test_a_wall_beside_a_climb_is_not_blamed_on_the_clearance():
    with pytest.raises(Unsafe, match=r"within 0\.8 m of its way, .* above and to one side"):
        Guard(Scene(ball(np.array([0, 20.7, -1]), 20)).lookout(), 1, can_land=True).aim(HERE, HERE.moved(down_m=-2))


def test_a_narrow_camera_cannot_check_a_move():
    narrow = '{"CameraDefaults": {"CaptureSettings": [{"ImageType": 2, "FOV_Degrees": 30}]}}'
    with pytest.raises(Unsafe, match=r"cannot be checked.*FOV_Degrees"):
        Guard(Scene(ground(50)).lookout(narrow), 1, can_land=True).aim(HERE, HERE.moved(5))


@given(gap=st.tuples(*[st.floats(-6, 6)] * 3), yaw=angles, speed_m_s=st.floats(1, 50))
def test_a_controller_that_follows_velocities_is_steered_to_rest_without_overshoot(gap, yaw, speed_m_s):
    """As PX4's is meant to. This one takes a tenth of a second over it."""
    target, still = Pose(*gap, yaw), np.zeros(3)
    motion = Motion(still, Rotation.identity(), still, still, still)
    for _ in range(round(15 / steering.TICK_S)):
        if steering.has_arrived(target, motion):
            break
        acceleration = (steering.velocity_to(target, motion, speed_m_s) - motion.velocity) / 0.1
        velocity = motion.velocity + acceleration * steering.TICK_S
        turning = np.array([0, 0, (motion.turning_rad_s[2] + steering.yaw_rate_to(target, motion)) / 2])
        rotation = motion.rotation * Rotation.from_rotvec(turning * steering.TICK_S)
        motion = Motion(motion.position + velocity * steering.TICK_S, rotation, velocity, turning, acceleration)
        assert (np.abs(motion.position) <= np.abs(gap) + 0.05).all()
        assert velocity[2] <= steering.DESCENT_M_S
    assert steering.has_arrived(target, motion)
