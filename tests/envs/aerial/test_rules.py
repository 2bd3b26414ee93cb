"""Poses, words, endings, rewards and scores."""

import math
import tracemalloc
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.city import SIZES, city_methods, episode, serving, write_split

from gela_envs import Behaviour, rollout
from gela_envs.aerial.actions import after
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.cameras import has_collided
from gela_envs.aerial.world.metrics import flight_scores
from gela_envs.language.vocabulary import aerial_words
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.pose import Pose


def make(tmp_path, *episodes, **options):
    return gym.make("gela_envs:AerialVLN-v0", data=write_split(tmp_path, episodes), **{"simulator": "none"} | options)


def fly(env, actions):
    env.reset()
    return [env.step(action) for action in actions]


def test_the_originals_poses(tmp_path):
    start = {"start_position": [10, 20, -5], "start_rotation": [0.965926, 0, 0, 0.258819], "reference_path": None}
    steps = fly(make(tmp_path, episode("E", [], **start)), [4, 1, 3, 1, 6, 2, 7, 5])
    expected = [
        (10, 20, -7, 30),
        (14.330127, 22.5, -7, 30),
        (14.330127, 22.5, -7, 45),
        (17.865661, 26.035534, -7, 45),
        (21.401195, 22.5, -7, 45),
        (21.401195, 22.5, -7, 30),
        (18.901195, 26.830127, -7, 30),
        (18.901195, 26.830127, -5, 30),
    ]
    np.testing.assert_allclose([step[-1]["pose"] * (1, 1, 1, 180 / math.pi) for step in steps], expected, atol=2e-5)
    assert "teacher_action" not in steps[0][-1]


@given(st.lists(st.integers(2, 7), max_size=60), st.floats(-3, 3))
def test_every_move_can_be_undone(actions, yaw):
    pose = start = Pose(1, 2, 3, yaw)
    for action in [*actions, *(action ^ 1 for action in reversed(actions))]:
        pose = after(pose, action)
        assert abs(pose.yaw) <= math.pi
    assert pose == pytest.approx(start, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Take off, turn LEFT... then stop!?", "take|off|,|turn|left|...|then|stop|!|?"),
        ("fly to the 2nd U-turn; don't land", "fly|to|the|2nd|u|-|turn|;|don|'|t|land"),
        ("go up. (slowly), land", "go|up|. (|slowly|)|,|land"),
        ("Café… 左", "café|…|左"),
    ],
)
def test_the_originals_tokenizer(text, words):
    assert aerial_words(text) == words.split("|")


def test_the_originals_ndtw(tmp_path):
    metrics = fly(make(tmp_path, episode("E", [1, 3, 3, 3, 3, 3, 3, 1])), [1, 1, 0])[-1][-1]["metrics"]
    assert metrics["ndtw"] == metrics["sdtw"] == pytest.approx(0.961478, abs=1e-6)
    assert (metrics["tl"], metrics["steps"], metrics["ne"]) == pytest.approx((10, 2, math.sqrt(50)))


def test_success_is_inclusive_and_only_its_3d_form_minds_height():
    scores = flight_scores([(0, 0, 0), (0, 0, -2)], (20, 0, 0), np.zeros((1, 4)), may_succeed=True)
    assert [scores[name] for name in ("ne", "sr", "osr", "sr_3d", "osr_3d")] == [20, 1, 1, 0, 1]


@pytest.mark.parametrize(("rule", "success"), [("stop", 0), ("any_ending", 1)])
def test_running_out_of_steps_at_the_goal(tmp_path, rule, success):
    *_, terminated, truncated, info = fly(make(tmp_path, episode("E", [1]), success=rule), [2] * 500)[-1]
    assert (terminated, truncated, info["ending"], info["metrics"]["sr"]) == (False, True, "out_of_steps", success)


def test_rewards_follow_the_reference_and_not_the_goal(tmp_path):
    env = make(tmp_path, episode("U", [1] * 6 + [3] * 6 + [1] * 6 + [3] * 6 + [1] * 6))
    assert [step[1] for step in fly(env, [1, 1, 3, 2, 1])] == pytest.approx([1, 1, 0, 0, 1])
    assert [step[1] for step in fly(env, [4, 0])] == pytest.approx([1 - math.hypot(5, 2) / 5, -2])
    assert fly(make(tmp_path, episode("E", [1])), [1, 0])[-1][1] == 4


def test_a_collision_needs_strictly_over_a_tenth_strictly_too_near():
    depth = np.ones(256 * 256, np.float32)
    depth[:6553], depth[-9:] = 0.0039, 0.004
    assert not has_collided(depth)
    depth[6553] = 0
    assert has_collided(depth)


@pytest.mark.parametrize(("metres_short", "collisions", "steps"), [(10, True, 2), (0, True, 0), (10, False, 3)])
def test_flying_into_a_tower(tmp_path, metres_short, collisions, steps):
    tower = next(mark for mark in build_city(5).landmarks if mark.kind == "tower")
    start = Pose(tower.centre[0] - tower.half_width_m - metres_short, tower.centre[1], -20, 0)
    with serving(city_methods(scene=5)) as port:
        address = f"airsim://127.0.0.1:{port}"
        env = make(tmp_path, episode("E", [1, 1, 1], start), simulator=address, collisions=collisions, **SIZES)
        (_, info), done = env.reset(), False
        while not done:
            _, reward, done, _, info = env.step(info["teacher_action"])
        env.close()
    assert (info["ending"], reward) == (("collided", -2) if collisions else ("stopped", 4))
    assert (info["metrics"]["steps"], info["metrics"]["sr"]) == (steps, not collisions)


@pytest.mark.slow
def test_a_long_flights_memory_grows_in_proportion(tmp_path):
    def peak_bytes(steps):
        data = write_split(tmp_path / str(steps), [episode("E", ([1] * 9 + [2] + [1] * 9 + [3]) * (steps // 20))])
        tracemalloc.start()
        with closing(AERIAL.options(data=data, simulator="none", max_steps=steps + 1).open()) as world:
            (flown,) = rollout(world, None, [0], Behaviour(keep_observations=False))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert flown.metrics["sr"] == 1
        return peak

    peak_bytes(20)  # which imports and compiles
    assert peak_bytes(2000) < 4.5 * peak_bytes(500)
