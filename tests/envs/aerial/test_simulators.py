"""One environment on every simulator, and what it does when one fails."""

import copy
import json
import pickle
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from tests.city import SIZES, city_methods, episode, scene_folder, serving, write_split

from gela_envs import InputError, SimulatorFault
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_training import evaluate


def flight(simulator):
    env = gym.make("gela_envs:AerialVLN-v0", split="val_unseen", simulator=simulator, **SIZES)
    steps = [env.reset(options={"episode_id": "val_unseen-201-0_0"})]
    while "metrics" not in steps[-1][-1]:
        steps.append(env.step(6 if len(steps) == 30 else steps[-1][-1]["teacher_action"]))
    env.close()
    return steps


@pytest.mark.slow
def test_a_flight_is_the_same_on_every_simulator(tmp_path):
    embedded = flight("embedded")
    assert embedded[-1][-1]["metrics"]["sr"] == 1
    with serving(city_methods()) as port:
        np.testing.assert_equal(flight(f"airsim://127.0.0.1:{port}"), embedded)
    np.testing.assert_equal(flight(scene_folder(tmp_path, range(201, 209))), embedded)
    np.testing.assert_equal([step[1:] for step in flight("none")], [step[1:] for step in embedded])


@pytest.mark.parametrize("copied", [copy.deepcopy, pickle.dumps])
def test_an_outside_simulator_cannot_be_copied(copied):
    with serving(city_methods()) as port:
        env = gym.make("gela_envs:AerialVLN-v0", split="val_unseen", simulator=f"airsim://127.0.0.1:{port}", **SIZES)
        with closing(env), pytest.raises(InputError, match="cannot be copied"):
            copied(env)


@pytest.mark.slow
def test_an_episode_that_cannot_be_flown_is_listed_and_counted_once(tmp_path):
    methods = city_methods(scene=5)

    def images(requests, vehicle, external):
        if methods["simGetVehiclePose"](vehicle)["position"]["z_val"] < -71:
            raise ValueError("the renderer is lost")
        return methods["simGetImages"](requests, vehicle, external)

    data = write_split(tmp_path, [episode("A", [1]), episode("B", [1, 4, 1]), episode("C", [1, 1])])
    with serving(methods | {"simGetImages": images}) as port:
        options = {"data": data, "simulator": f"airsim://127.0.0.1:{port}", "max_restarts": 1, **SIZES}
        result = evaluate("teacher", "aerial", "train", **options)
        assert (result.not_flown, len(result.trajectories), result.metrics["sr"]) == (["B"], 3, pytest.approx(2 / 3))
        env = gym.make("gela_envs:AerialVLN-v0", **options)
        env.reset(options={"episode_id": "B"})
        with pytest.raises(SimulatorFault, match="the renderer is lost"):
            env.step(4)
        assert env.reset(options={"episode_id": "A"})[1]["ending"] == "running"
        env.close()


def test_a_simulator_that_never_starts_ends_the_command_with_its_advice(gela, tmp_path):
    scenes = scene_folder(tmp_path, [201], "echo x >> ../tries; echo 'Refusing to run with the root privileges.'")
    code, _, errors = gela(
        "eval", "stop", "--task", "aerial", "--split", "val_unseen", "--simulator", scenes, "--scenes", 201
    )
    assert (code, "Run as an ordinary user" in errors) == (1, True)
    assert next(tmp_path.rglob("tries")).read_text().count("x") == 4


@pytest.mark.slow
def test_one_scene_that_never_starts_does_not_stop_the_others(tmp_path):
    scene_folder(tmp_path / "scenes", [3], "exit 1")
    data = write_split(
        tmp_path, [episode("A", [1], scene=3), episode("B", [1, 1], scene=3), episode("C", [1], scene=4)]
    )
    result = evaluate(
        "teacher", "aerial", "train", data=data, simulator=scene_folder(tmp_path / "scenes", [4]), **SIZES
    )
    assert (result.not_flown, result.metrics["sr"]) == (["A", "B"], pytest.approx(1 / 3))


def test_a_failing_grid_export_is_a_fault_like_any_other(tmp_path):
    unreal = city_methods() | {"getSettingsString": lambda: json.dumps(benchmark_settings(0, 1, **SIZES))}
    data = write_split(tmp_path, [episode("A", [1] * 5)])
    with serving(unreal) as port, pytest.raises(SimulatorFault, match=r"No episode could be flown.*writes no files"):
        evaluate(
            "teacher",
            "aerial",
            "train",
            data=data,
            simulator=f"airsim://127.0.0.1:{port}",
            teacher="goal",
            plan_round_obstacles=True,
            **SIZES,
        )
