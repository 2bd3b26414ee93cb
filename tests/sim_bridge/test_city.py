import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gela_sim_bridge.city.plan import CELLS, LANDMARK_COLOURS, MATERIALS, City, build_city
from gela_sim_bridge.city.render import SKY_DEPTH_M, render
from gela_sim_bridge.pose import Pose

POSES = st.builds(Pose, st.floats(-330, 330), st.floats(-330, 330), st.floats(-70, -0.5), st.floats(-3.1, 3.1))


@given(POSES)
def test_a_pose_survives_its_quaternion(pose):
    assert Pose.of(pose.position, pose.rotation_wxyz) == pytest.approx(pose)
    assert Pose.of(pose.position, [-part for part in pose.rotation_wxyz]) == pytest.approx(pose)


def test_a_red_wall_ahead_on_the_right():
    heights, materials = np.zeros((CELLS, CELLS), np.float32), np.zeros((CELLS, CELLS), np.uint8)
    wall = np.s_[CELLS // 2 + 10, CELLS // 2 :]  # 20 m north, from the middle eastwards
    heights[wall], materials[wall] = 100, MATERIALS.index("red")
    rgb, depth = render(City(heights, materials, ()), Pose(0, 0, -50, 0), 4, 4)
    assert depth[1, 2] == pytest.approx(19.5 * math.sqrt(1 + 2 * 0.25**2))
    assert depth[3, 0] == pytest.approx(50 / 0.75 * math.sqrt(1 + 2 * 0.75**2))
    assert depth[0, 1] == SKY_DEPTH_M
    assert rgb[1, 2] == pytest.approx(0.9 * np.array(LANDMARK_COLOURS["red"]), abs=2)


@given(POSES, st.integers(0, 15), st.integers(0, 15))
def test_each_ray_crosses_free_cells_and_ends_on_a_solid_one(pose, row, column):
    city, eye = build_city(7), pose.moved(0.5)
    depth = float(render(city, pose, 16, 16).depth_m[row, column])
    assume(0.01 < depth < SKY_DEPTH_M)
    ray = np.subtract(eye.moved(8, column - 7.5, row - 7.5).position, eye.position)

    def solid(distance):
        return city.solid(np.floor((eye.position + ray / np.linalg.norm(ray) * distance) / 2).astype(int), (1, 1, 1))

    assert any(solid(depth + beyond) for beyond in (1e-4, 1e-3, 1e-2))
    assert not any(solid(distance) for distance in np.linspace(1e-3, depth - 1e-3, 50))


def test_inside_a_landmark_everything_is_at_depth_zero():
    city = build_city(7)
    assert not render(city, Pose(*city.landmarks[0].centre, -5, 1), 8, 8).depth_m.any()


def test_cities_are_seeded_and_have_everything():
    first, again, other = (build_city.__wrapped__(scene) for scene in (1, 1, 2))
    np.testing.assert_array_equal(first.heights_m, again.heights_m)
    assert (first.heights_m != other.heights_m).any()
    assert {MATERIALS[index] for index in np.unique(first.materials)} >= {"road", "water", "grass", "tree", "red"}
