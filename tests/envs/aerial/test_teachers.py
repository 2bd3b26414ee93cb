import gymnasium as gym
import numpy as np
import pytest
from tests.city import episode, write_split

from gela_envs import Behaviour, Ending, rollout
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.teachers import planning
from gela_envs.scoring.scores import mean_scores
from gela_sim_bridge.pose import Pose

LOOP = [4] * 3 + ([1] * 12 + [3] * 6) * 4 + [1] * 20 + [5] * 3  # a square, and on past its start


def taught(count=40, **options):
    world = AERIAL.options(**{"split": "val_unseen", "rgb_size": 16, "depth_size": 16} | options).open(4)
    episodes = np.linspace(0, len(world.episode_ids) - 1, count).astype(int).tolist()
    return world, list(rollout(world, None, episodes, Behaviour(keep_observations=False)))


def scores(**options):
    return mean_scores([flown.metrics for flown in taught(**options)[1]])


@pytest.mark.parametrize("teacher", ["lag", "recorded"])
def test_on_the_route_the_labels_are_the_recorded_actions_and_nothing_is_hit(teacher):
    world, flights = taught(teacher=teacher)
    for flown in flights:
        assert flown.actions.tolist() == world.dataset.flight(world.find(flown.episode_id)).actions.tolist()
        assert flown.ending == Ending.STOPPED


def test_the_corners_teacher_flies_loops_in_order_and_forgives_being_beside_or_above(tmp_path):
    data = write_split(tmp_path, [episode("E", LOOP)])
    (flown,) = taught(1, data=data, split="train", simulator="none", teacher="corners")[1]
    assert flown.actions.tolist() == [*LOOP, 0]
    env = gym.make("gela_envs:AerialVLN-v0", data=data, simulator="none", teacher="corners")
    env.reset(seed=0)
    assert [env.step(action)[4]["teacher_action"] for action in (4, 1, 4, 4, 4, 4, 7, 2, 2)] == [4] * 3 + [1] * 5 + [3]
    assert scores(simulator="none", start_push_m=30, teacher="corners")["sr"] == 1


@pytest.mark.slow
def test_lag_rejoins_from_pushed_starts_with_no_grid():
    result = scores(count=200, simulator="none", start_push_m=30)
    assert result["sr_3d"] == 1
    assert result["ndtw"] > 0.8


def test_lag_undoes_a_wrong_turn_and_takes_up_the_recording_again(tmp_path):
    env = gym.make("gela_envs:AerialVLN-v0", data=write_split(tmp_path, [episode("E", LOOP)]), simulator="none")
    env.reset()
    info, labels = [env.step(action) for action in [4, 4, 4, 1, 2, 2]][-1][-1], []
    while "metrics" not in info:
        labels.append(info["teacher_action"])
        info = env.step(labels[-1])[-1]
    assert labels == [3, 3, *LOOP[4:], 0]


def test_lag_flies_a_loop_that_the_goal_teacher_skips(tmp_path):
    options = {"data": write_split(tmp_path, [episode("E", LOOP, actions=None)]), "split": "train", "simulator": "none"}
    lag, goal = (scores(count=1, teacher=teacher, **options) for teacher in ("lag", "goal"))
    assert (lag["sr_3d"], goal["sr_3d"]) == (1, 1)
    assert lag["tl"] > 310
    assert goal["tl"] <= 100


@pytest.mark.parametrize("seed", range(8))
def test_lag_follows_winding_routes_like_peoples(tmp_path, seed):
    rng = np.random.default_rng(seed)
    runs = rng.choice(7, 50, p=[0.44, 0.15, 0.15, 0.11, 0.11, 0.02, 0.02]) + 1
    data = write_split(tmp_path, [episode("E", np.repeat(runs, rng.integers(1, 8, 50)).tolist())])
    result = scores(count=1, data=data, split="train", simulator="none", start_push_m=30)
    assert result["sr_3d"] == 1
    assert result["ndtw"] > 0.5


@pytest.mark.slow
def test_the_grid_gets_the_goal_teacher_round_buildings():
    blind, planned = (scores(count=20, teacher="goal", plan_round_obstacles=grid) for grid in (False, True))
    assert blind["sr"] < 0.5
    assert planned["sr_3d"] == 1


@pytest.mark.slow
def test_a_walled_in_drone_has_no_way():
    class Cell:
        def solid(self, first, shape):
            return np.abs(np.indices(shape).T + first).max(axis=-1).T == 6

    assert planning.detour(Cell(), Pose(1, 1, 1, 0), 1, (50, 0, 1)) is None
    assert planning.detour(Cell(), Pose(1, 1, 1, 0), 1, (9, 0, 1)) == []
