from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

from gela_envs import Behaviour, Ending, InputError, find_task, rollout
from gela_envs.indoor.maps.mapping import Routes, visit
from gela_envs.indoor.maps.world import MapMoves
from gela_envs.task import UniformMoves
from gela_training import evaluate

FAR = 14  # the action of node 0


def make(toy, **options):
    env = gym.make("gela_envs:R2R-v0", **toy.options, wrappers="map-moves", **options)
    return env, env.reset(seed=0)[1]


def walk(env, info, *viewpoints):
    for name in viewpoints:
        near = info["candidates"]
        step = env.step(
            0 if name is None else 1 + near.index(name) if name in near else FAR + info["nodes"].index(name)
        )
        info = step[-1]
    return step


def test_a_far_move_is_one_step_and_every_metre_of_it_counts(toy):
    env, info = make(toy)
    seen, *_, info = walk(env, info, "B", "E")
    far = info["nodes"].index("C")
    assert np.flatnonzero(seen["action_mask"]).tolist() == [0, 1, FAR, FAR + far]
    assert (seen["node_position"][far].tolist(), seen["node_distance"][far]) == ([4, 0, 0], 4)
    assert (seen["node_step"][[0, 1, seen["node"], far]].tolist(), seen["steps_left"]) == ([1, 2, 3, 0], 13)
    assert info["teacher_action"] == FAR + far
    seen, reward, *_, info = walk(env, info, "C")
    assert (info["viewpoint"], info["view_index"], seen["steps_left"], seen["previous_action"]) == (
        "C",
        15,
        12,
        FAR + far,
    )
    plain = gym.make("gela_envs:R2R-v0", **toy.options)
    there = walk(plain, plain.reset(seed=0)[1], "B", "E")[-1]
    assert reward == pytest.approx((back := walk(plain, there, "B"))[1] + (on := walk(plain, back[-1], "C"))[1])
    assert walk(env, info, "D", None)[-1]["metrics"] == walk(plain, on[-1], "D", None)[-1]["metrics"]


def test_a_return_at_the_limit_may_be_followed_by_stop_alone(toy):
    env, info = make(toy, max_steps=4)
    seen, _, *ended, info = walk(env, info, "B", "C", "D", "B")
    assert (ended, np.flatnonzero(seen["action_mask"]).tolist(), info["teacher_action"]) == ([False, False], [0], 0)
    *_, truncated, info = env.step(1)
    assert (truncated, info["viewpoint"], info["metrics"]["tl"]) == (True, "B", 10)
    assert walk(env, env.reset()[1], "B", "C", "D", "E")[2:4] == (False, True)


@pytest.mark.parametrize("action", [FAR, FAR + 1, FAR + 50, 5], ids=["here", "neighbour", "unknown", "no candidate"])
def test_a_masked_action_costs_a_step_and_goes_nowhere(toy, action):
    seen, *_, info = make(toy)[0].step(action)
    assert (info["viewpoint"], seen["steps_left"]) == ("A", 14)


@given(st.integers(0, 2**32))
def test_routes_are_the_shortest_through_visited_nodes(seed):
    rng = np.random.default_rng(seed)
    points, linked = rng.random((12, 2)), np.triu(rng.random((12, 12)) < 0.3, 1)
    lengths = np.linalg.norm(points[:, None] - points, axis=2) * (linked | linked.T)
    routes, places, visited, known = Routes.empty(12, 12), [0], [], 0
    while len(visited) < 7 and (frontier := [place for place in places if place not in visited]):
        visited.append(here := rng.choice(frontier))
        near = np.flatnonzero(lengths[here])
        places += [place for place in near if place not in places]
        known = visit(routes, known, places.index(here), np.array([*map(places.index, near)], int), lengths[here, near])
    for a, start in enumerate(places):
        usable = lengths * np.isin(np.arange(12), visited)[:, None]
        usable[start] = lengths[start] * (np.isin(np.arange(12), visited) | (start in visited))
        np.testing.assert_allclose(routes.metres[a, :known], csgraph.dijkstra(usable, indices=start)[places], atol=1e-4)
        for b in range(known):
            way = [a]
            while way[-1] != b:
                way.append(routes.onward[way[-1], b])
            metres = sum(lengths[places[x], places[y]] for x, y in pairwise(way))
            assert (len(way) - 1, metres) == (routes.edges[a, b], pytest.approx(routes.metres[a, b]))


class Strays(UniformMoves):
    def act(self, observation, memories):
        logits = super().act(observation, memories)[0]
        logits[:, 0] = logits[:, FAR : -observation["node_step"].shape[1]] = -np.inf
        return logits, memories


@pytest.mark.parametrize("recovery", ["goal", "ndtw"])
@pytest.mark.parametrize("task", ["r2r", "cvdn", "reverie", "r4r", "rxr"])
def test_the_teacher_succeeds_from_wherever_an_agent_has_strayed(task, recovery):
    options = find_task(task).options(split="val_unseen", features="none", max_steps=60)
    world = options.changed(wrappers=partial(MapMoves, recovery=recovery)).open(8)
    strayed = list(rollout(world, Strays(), range(0, 200, 5), Behaviour(teacher_share=0.8)))
    assert (
        sum(
            each.actions.max() >= world.action_space.n - world.observation_space["node_step"].shape[0]
            for each in strayed
        )
        > 5
    )
    for each in strayed:
        assert each.observations["action_mask"][range(each.decisions), each.teacher_actions].all()
        assert each.ending == Ending.STOPPED
        assert task == "cvdn" or each.metrics["rgs" if task == "reverie" else "sr"] == 1


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_on_its_own_path_the_teacher_acts_as_without_a_map(task):
    plain, mapped = (evaluate("teacher", task, "val_unseen@60", wrappers=each) for each in ((), "map-moves"))
    assert [each.actions.tolist() for each in mapped.trajectories] == [
        each.actions.tolist() for each in plain.trajectories
    ]


def test_a_result_file_of_far_moves_scores_as_the_run_did(tmp_path):
    result = evaluate(UniformMoves(), "r2r", "val_seen", wrappers="map-moves", sample=True)
    result.write(path := tmp_path / "results.json")
    read = find_task("r2r").read_results(path, result.world.options)
    assert [each.metrics for each in read] == [pytest.approx(each.metrics) for each in result.trajectories]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("aerial", {"simulator": "none", "split": "short_val_unseen"}, "only to a task that walks"),
        ("r2r", {"wrappers": ("map-moves",) * 2}, "once"),
        ("r2r", {"max_steps": 101}, "at most 100 steps"),
        ("r2r", {"wrappers": 'map-moves{"recovery": "luck"}'}, "recovery"),
    ],
)
def test_misuse_is_named(task, options, message):
    with pytest.raises(InputError, match=message):
        find_task(task).options(**{"wrappers": "map-moves"} | options).open()
