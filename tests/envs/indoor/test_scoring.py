"""Metrics, rewards and teachers."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.toy import go

from gela_envs.indoor.world.metrics import PATH_SCORES, path_scores
from gela_envs.warping import warping_cost
from gela_training import evaluate


def dialog(**changes):
    record = {"inst_idx": 5, "game_idx": 9, "scan": "line", "target": "towel", "end_panos": ["C", "D"]}
    record |= {"start_pano": {"pano": "A", "heading": 0, "elevation": 17}, "nav_history": ["B", "A"]}
    record |= {"dialog_history": [{"message": "left"}], "planner_path": list("ABC"), "player_path": list("ABEBC")}
    return record | changes


def taught(env, seed=0):
    (_, info), done = env.reset(seed=seed), False
    route = info["viewpoint"]
    while not done:
        _, _, done, _, info = env.step(info["teacher_action"])
        route += info["viewpoint"]
    return route[:-1]


def test_worked_metrics_and_rewards(toy):
    env = gym.make("gela_envs:R2R-v0", **toy.options)
    rewards, info = go(env, env.reset()[1], "B", "A", "B", "C", None)
    expected = {"tl": 8, "ne": 2, "sr": 1, "osr": 1, "spl": 0.75, "spl_ref": 0.75}
    expected |= {"ndtw": 0.716531, "sdtw": 0.716531, "cls": 0.578630}
    assert info["metrics"] == pytest.approx(expected, abs=1e-6)
    assert (rewards[0], rewards[-1]) == pytest.approx((1.238651, 2 + 2 * 0.716531), abs=1e-6)
    assert go(env, env.reset()[1], None)[0] == [-2]


def test_walking_off_the_goal_costs_extra(toy):
    env = gym.make("gela_envs:R2R-v0", **toy.options)
    assert go(env, env.reset()[1], "B", "C", "D", "C")[0][-1] == pytest.approx(-1 + (np.exp(-2 / 12) - 1) - 2)


def test_the_two_spls_differ_when_the_reference_makes_a_detour(toy):
    toy.r2r("train", [toy.path(1, "ABEBCD")])
    env = gym.make("gela_envs:R2R-v0", **toy.options)
    metrics = go(env, env.reset()[1], *"BEBCD", None)[1]["metrics"]
    assert (metrics["spl"], metrics["spl_ref"]) == pytest.approx((0.6, 1))
    assert taught(env) == "ABEBCD"
    assert taught(gym.make("gela_envs:R2R-v0", teacher="goal", **toy.options)) == "ABCD"


def test_cvdn_rewards_and_goal_progress(toy):
    toy.write("CVDN/annotations/train.json", [dialog()])
    env = gym.make("gela_envs:CVDN-v0", **toy.options)
    seen, info = env.reset()
    assert seen["instruction"][:6].tolist() == [2, 6, 3, 9, 3, 0]
    assert info["view_index"] == 12
    rewards, info = go(env, info, *"BEBCD", None)
    assert (rewards, info["metrics"]["gp"]) == ([1, 0, 1, 1, 0, 2], 4)
    env = gym.make("gela_envs:CVDN-v0", reward="hamt", **toy.options)
    assert go(env, env.reset()[1], *"BEBCD", None)[0] == [1, -1, 1, 1, 0, 2]


@pytest.mark.parametrize(
    ("supervision", "player", "routes"),
    [
        ("planner", "ABEBC", {"ABC"}),
        ("player", "ABE", {"ABE"}),
        ("trusted", "ABEBC", {"ABEBC"}),
        ("trusted", "ABE", {"ABC"}),
        ("mixed", "ABE", {"ABEBCD", "ABC", "ABCD"}),
    ],
)
def test_cvdn_supervision(toy, supervision, player, routes):
    toy.write("CVDN/annotations/train.json", [dialog(player_path=list(player))])
    toy.write("CVDN/dialogs/train.json", [{"idx": 9, "nav_steps": list("BABEBCD")}])
    env = gym.make("gela_envs:CVDN-v0", supervision=supervision, **toy.options)
    assert {taught(env, seed) for seed in range(30)} == routes


def test_the_teacher_walks_a_loop_in_order_wherever_the_agent_has_been(toy):
    toy.r2r("train", [toy.path(1, "ABCDCBE")])
    env = gym.make("gela_envs:R2R-v0", **toy.options)
    assert taught(env) == "ABCDCBE"
    for strayed, rest in {"BAB": "CDCBE", "BE": "BCDCBE", "BCB": "CDCBE", "BCDCD": "CBE"}.items():
        info, route = go(env, env.reset()[1], *strayed)[1], ""
        while info["teacher_action"]:
            route += (info := env.step(info["teacher_action"])[-1])["viewpoint"]
        assert route == rest, strayed


def test_the_teacher_cuts_no_corner_of_its_reference(toy):
    toy.building("line", {"A": (0, 0, 0), "B": (2, 1, 0), "C": (4, 0, 0)}, ["AB", "BC", "AC"])
    toy.r2r("train", [toy.path(1, "ABC")])
    assert taught(gym.make("gela_envs:R2R-v0", **toy.options)) == "ABC"


def test_a_loop_is_rewarded_and_skipping_it_is_not_unless_by_hamts_reward(toy):
    toy.r2r("train", [toy.path(1, "ABCDCBE")])
    ours, hamts = (gym.make("gela_envs:R2R-v0", reward=name, **toy.options) for name in ("reference", "hamt"))
    assert np.sign(go(ours, ours.reset()[1], *"BCDCBE", None)[0]).tolist() == [1] * 7
    assert np.sign(go(ours, ours.reset()[1], *"BE")[0]).tolist() == [1, -1]
    assert np.sign(go(hamts, hamts.reset()[1], *"BCDCBE", None)[0]).tolist() == [1, -1, -1, 1, 1, 1, 1]


def test_on_a_shortest_path_both_rewards_are_the_same_wherever_the_agent_goes():
    def earned(reward):
        envs, rng = gym.make_vec("gela_envs:R2R-v0", 32, reward=reward, features="none"), np.random.default_rng(0)
        envs.reset(seed=0)
        return np.array([envs.step(rng.integers(5, size=32))[1] for _ in range(100)])

    np.testing.assert_array_equal(earned("reference"), earned("hamt"))


def test_stopping_where_a_dialogs_reference_ends_is_not_penalised(toy):
    toy.write("CVDN/annotations/train.json", [dialog(planner_path=list("AB"), player_path=list("A"))])
    ours, hamts = (gym.make("gela_envs:CVDN-v0", reward=name, **toy.options) for name in ("reference", "hamt"))
    assert (go(ours, ours.reset()[1], "B", None)[0], go(hamts, hamts.reset()[1], "B", None)[0]) == ([1, 0], [1, -2])
    assert go(ours, ours.reset()[1], "B", "E", None)[0] == [1, -1, -2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "split", "settings", "episodes"),
    [
        ("r4r", "val_unseen", {}, 45_234),
        ("cvdn", "val_unseen", {"max_steps": 33}, 907),  # one player's path has 33 viewpoints
        ("rxr", "val_train_seen", {}, 162),
    ],
)
def test_the_teacher_follows_real_references_exactly_and_is_never_penalised(real_data, task, split, settings, episodes):
    walked = evaluate("teacher", task, split, data=real_data, **settings).trajectories
    assert (len(walked), min(each.metrics["ndtw"] for each in walked)) == (episodes, 1)
    assert min(each.rewards.min() for each in walked) >= 0


@pytest.mark.parametrize("teacher", ["reference", "goal"])
def test_teachers_reach_the_goal_from_wherever_a_student_strays(teacher):
    env, rng = gym.make("gela_envs:R2R-v0", teacher=teacher, max_steps=40), np.random.default_rng(0)
    for seed in range(100):
        (_, info), done = env.reset(seed=seed), False
        for _ in range(rng.integers(8)):
            info = env.step(1 + rng.integers(len(info["candidates"])))[-1]
        while not done:
            _, _, done, _, info = env.step(info["teacher_action"])
        assert info["metrics"]["ne"] == 0


NODES = st.lists(st.integers(0, 7), min_size=1, max_size=7)


@given(NODES, NODES)
def test_ndtw_is_the_cheapest_alignment(path, reference):
    points = np.random.default_rng(0).random((8, 3)) * 9
    d = np.linalg.norm(points[:, None] - points, axis=-1)

    @functools.cache
    def cost(i, j):
        if min(i, j) < 0:
            return 0 if i == j else np.inf
        return d[path[i], reference[j]] + min(cost(i - 1, j), cost(i, j - 1), cost(i - 1, j - 1))

    expected = np.exp(-cost(len(path) - 1, len(reference) - 1) / 3 / len(reference))
    paths = d, np.array(path), np.array(reference)
    assert path_scores(*paths, warping_cost(*paths))[PATH_SCORES.index("ndtw")] == pytest.approx(expected)
