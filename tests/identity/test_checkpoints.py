"""A policy is run only on the words, features and encoders that it was trained with."""

import json
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from tests.identity.parts import depth_file, other_features, toy_config
from tests.processes import server
from tests.tiny import MAPPING, flight_config, small_resnets
from tests.toy import Toy

from gela_agent import load_policy, save_policy
from gela_core import InputError
from gela_envs import served_settings
from gela_sim_bridge.policy import PolicyClient
from gela_training import evaluate, make_env, train

DRONE = {"id": "gela_envs:AerialVLN-v0", "rgb_size": 16, "depth_size": 16}


@pytest.fixture(scope="module")
def drone(tmp_path_factory):
    config = replace(flight_config(imitation=1), tokenizer="train", max_steps=4)
    return train(config, tmp_path_factory.mktemp("drone")).parent


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("toy"))
    return toy, train(toy_config(toy), tmp_path_factory.mktemp("walker")).parent


def first_action(policy, env):
    try:
        observation, _ = env.reset(seed=0)
        if not isinstance(env, gym.vector.VectorEnv):
            observation = {name: np.array([each]) for name, each in observation.items()}
        return policy.act(observation, [None] * len(observation["instruction"]))[0].argmax(axis=1)[0]
    finally:
        env.close()


@pytest.mark.matrix
@pytest.mark.parametrize("mode", [None, "vector_entry_point", "sync", "async"])
def test_an_environment_with_other_words_is_refused(drone, mode):
    settings = DRONE | {"split": "short_val_unseen"}
    env = gym.make_vec(num_envs=2, vectorization_mode=mode, **settings) if mode else gym.make(**settings)
    with pytest.raises(InputError, match=r"other words.*make_env"):
        first_action(load_policy(drone), env)


def test_an_environment_is_taken_only_with_the_policys_frames(drone):
    policy = load_policy(drone)
    settings = DRONE | {"split": "short_val_unseen", "tokenizer": policy.interface.vocabulary}
    assert first_action(policy, gym.make(**settings)) in range(8)
    with pytest.raises(InputError, match="rgb_size=16, not 32"):
        first_action(policy, gym.make(**settings | {"rgb_size": 32}))


def flown(policy, env, episode_id):
    (observation, info), memories = env.reset(options={"episode_id": episode_id}), [None]
    while "metrics" not in info:
        logits, memories = policy.act({name: each[None] for name, each in observation.items()}, memories)
        observation, *_, info = env.step(logits[0].argmax())
    return info["metrics"]


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["drone", "walker", "map"])
def test_the_environment_that_a_policy_needs_scores_it_as_an_evaluation_does(request, toy, tmp_path, kind):
    if kind == "map":
        run = train(toy_config(toy, policy="map", model=MAPPING), tmp_path / "run").parent
    else:
        run = request.getfixturevalue(kind) if kind == "drone" else request.getfixturevalue(kind)[1]
    split, policy = "short_val_unseen@1" if kind == "drone" else "val_seen", load_policy(run)
    (ended,) = evaluate(run, split=split).trajectories
    assert flown(policy, make_env(policy, split=split), ended.episode_id) == pytest.approx(ended.metrics)
    assert first_action(policy, make_env(policy, split=split, num_envs=3)) == ended.actions[0]


def test_other_features_are_refused_unless_asked_for_and_the_output_then_says_so(gela, walker, tmp_path):
    (toy, run), split = walker, ["--split", "val_seen"]
    other = ["--features", other_features(toy, tmp_path / "other.hdf5")]
    bare = shutil.copy(run / "best.safetensors", tmp_path / "bare.safetensors")
    for command in (["eval", run], ["eval", bare, "--data", toy.root], ["table", run], ["report", run]):
        more = ["--out", tmp_path / "report.html"] * (command[0] == "report")
        code, _, errors = gela(*command, *split, *other, *more)
        assert (code, "other features" in errors, "--other-inputs" in errors) == (2, True, True)
        code, printed, _ = gela(*command, *split, *other, *more, "--other-inputs")
        assert (code, "(with other features)" in (more[1].read_text() if more else printed)) == (0, True)
    assert json.loads(gela("eval", run, *split, *other, "--other-inputs", "--json")[1])["other_inputs"] == ["features"]
    copied = shutil.copy(toy.features, tmp_path / "renamed.h5")
    assert gela("eval", run, *split, "--features", copied, "--other-inputs") == gela("eval", run, *split)


def test_other_features_are_refused_in_an_environment_and_by_a_server(gela, walker, tmp_path):
    toy, run = walker
    settings = toy.options | {"features": other_features(toy, tmp_path / "other.hdf5")}
    with pytest.raises(InputError, match="other features"):
        first_action(load_policy(run), gym.make("gela_envs:R2R-v0", **settings))
    assert first_action(load_policy(run, other_inputs=True), gym.make("gela_envs:R2R-v0", **settings)) in (0, 1)
    assert "other features" in gela("serve", run, "--features", settings["features"])[2]


@pytest.mark.slow
def test_a_served_policy_refuses_other_words_and_features(walker, tmp_path):
    toy, run = walker
    other = other_features(toy, tmp_path / "other.hdf5")
    (words := tmp_path / "vocab.txt").write_text(toy.vocabulary.read_text().replace("go\nleft", "left\ngo"))
    with server("serve", run, "--bind", "tcp://127.0.0.1:0") as (_, address), PolicyClient(address) as client:
        settings = toy.options | served_settings(client.description, "r2r")
        assert first_action(client, gym.make("gela_envs:R2R-v0", **settings)) in (0, 1)
        with pytest.raises(InputError, match="other words"):
            first_action(client, gym.make("gela_envs:R2R-v0", **settings | {"tokenizer": words}))
        with pytest.raises(InputError, match="other features"):
            evaluate(address, "r2r", "val_seen", data=toy.root, features=other)


def test_a_run_whose_checkpoint_has_no_digests_is_held_to_the_files_that_it_recorded(gela, walker, tmp_path):
    toy, run = walker[0], shutil.copytree(walker[1], tmp_path / "run")
    save_policy(load_policy(run, other_inputs=True), run / "best.safetensors")
    starts = [each | {"inputs": {}} for each in json.loads((run / "provenance.json").read_text())["starts"]]
    (run / "provenance.json").write_text(json.dumps({"version": 1, "starts": starts}))
    other = ["--features", other_features(toy, tmp_path / "other.hdf5")]
    assert [gela("eval", run, "--split", "val_seen", *flags)[0] for flags in ([], other)] == [0, 2]
    with pytest.raises(InputError, match="other features"):
        make_env(load_policy(run), split="val_seen", features=other[1])
    assert [gela("train", "r2r-cpu", "--out", run, "--resume", *flags)[0] for flags in (other, [])] == [2, 0]


@pytest.mark.slow
def test_a_drone_needs_its_own_encoders_wherever_they_are(gela, tmp_path):
    own, other = depth_file(tmp_path / "own.pth", 0), depth_file(tmp_path / "other.pth", 1e-3)
    eyes = replace(small_resnets(tmp_path / "resnet"), depth_weights=own)
    run = train(replace(flight_config(imitation=2), eyes=eyes, max_steps=2), tmp_path / "run", stop_after=1).parent
    commands = [
        ["eval", run, "--split", "short_val_unseen@1", "--depth-weights"],
        ["export", run, "--out", tmp_path / "drone.onnx", "--depth-weights"],
        ["train", "aerial-cpu", "--out", run, "--resume", "--eyes.depth-weights"],
    ]
    for command in commands:
        code, _, errors = gela(*command, other)
        assert (code, "depth weights" in errors) == (2, True)
    moved = shutil.move(own, tmp_path / "moved.pth")
    assert (gela(*commands[0], moved)[0], gela(*commands[2], moved)[0]) == (0, 0)
    shutil.copy(other, moved)
    assert "other depth weights" in gela(*commands[0][:-1])[2]
