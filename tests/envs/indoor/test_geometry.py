import gymnasium as gym
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from tests.toy import go

from gela_envs import InputError
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, direction, snap, wrap


@given(st.floats(-20, 20), st.floats(-1.5, 1.5))
def test_snapping_picks_the_nearest_view(heading, elevation):
    distances = np.hypot(wrap(heading - VIEW_HEADINGS), elevation - VIEW_ELEVATIONS)
    assert distances[snap(heading, elevation)] == pytest.approx(distances.min())


@given(st.tuples(*[st.floats(-9, 9)] * 3))
def test_a_direction_points_along_its_offset(offset):
    assume(np.linalg.norm(offset) > 0.01)
    heading, elevation = direction(np.array(offset))
    unit = np.sin(heading) * np.cos(elevation), np.cos(heading) * np.cos(elevation), np.sin(elevation)
    assert unit == pytest.approx(np.array(offset) / np.linalg.norm(offset), abs=1e-9)


def test_candidates_come_in_hamts_order_with_exact_angles(toy):
    positions = {"O": (0, 0, 0), "d": (0, -1, 1), "c": (2, 0, 0), "b": (3, 0.5, 0), "a": (-0.5, 2, 0)}
    toy.building("star", positions, ["Oa", "Ob", "Oc", "Od"])
    toy.r2r("train", [toy.path(1, "Oa", scan="star", heading=np.pi / 2)])
    options = toy.options | {"features": "none"}
    seen, info = gym.make("gela_envs:R2R-v0", **options).reset()
    assert (info["view_index"], info["candidates"]) == (15, list("abcd"))
    assert seen["candidate_view"][1:5].tolist() == [12, 15, 15, 30]
    assert np.sin(seen["candidate_heading"][1:5]) == pytest.approx([-0.9701, -0.1644, 0, 1], abs=1e-4)
    with pytest.raises(InputError, match="Raise max_candidates to 4"):
        gym.make("gela_envs:R2R-v0", max_candidates=3, **options)


def test_a_masked_action_costs_a_step_and_goes_nowhere(toy):
    env = gym.make("gela_envs:R2R-v0", max_steps=2, **toy.options)
    env.reset()
    assert env.step(13)[1:4] == (0, False, False)
    _, _, terminated, truncated, info = env.step(13)
    assert (terminated, truncated, info["viewpoint"], info["metrics"]["tl"]) == (False, True, "A", 0)


def test_viewpoints_at_one_spot_are_still_joined(toy):
    toy.building("twins", {"A": (0, 0, 0), "B": (0, 0, 0), "C": (5, 0, 0), "Z": (9, 9, 9)}, ["AB", "BC"])
    toy.r2r("train", [toy.path(1, "ABC", scan="twins")])
    env = gym.make("gela_envs:R2R-v0", **toy.options | {"features": "none"})
    assert go(env, env.reset()[1], "B", "C", None)[1]["metrics"]["spl"] == pytest.approx(1)
