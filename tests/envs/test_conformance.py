"""What every registered environment must do."""

import multiprocessing
import pickle
import warnings
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_for_stable_baselines

from gela_envs import InputError, TaskVectorEnv

ENVIRONMENTS = [("R2R-v0", {}), ("R2R-v0", {"observation": "indices"}), ("CVDN-v0", {"features": "none"})]
ENVIRONMENTS += [("REVERIE-v0", {}), ("R4R-v0", {"features": "none"}), ("RxR-v0", {"shuffle_instructions": True})]
ENVIRONMENTS += [("AerialVLN-v0", {"rgb_size": 16, "depth_size": 24}), ("AerialVLN-v0", {"simulator": "none"})]
ENVIRONMENTS += [(name, {"wrappers": "map-moves", "features": "none"}) for name in ("R2R-v0", "REVERIE-v0")]
ENVIRONMENTS += [("RxR-v0", {"observation": "text"})]
ENVIRONMENTS += [("AerialVLN-v0", {"observation": "text", "rgb_size": 16, "depth_size": 16})]
ENVIRONMENTS += [("Map2Seq-v0", {"rgb_size": 16, "depth_size": 16})]
_REGISTERED = {name for name, spec in gym.registry.items() if str(spec.entry_point).startswith("gela_envs")}
assert {name for name, _ in ENVIRONMENTS} == _REGISTERED
pytestmark = pytest.mark.parametrize(("name", "options"), ENVIRONMENTS)


def make(name, options):
    return gym.make(f"gela_envs:{name}", split="val_unseen", **options)


def make_two(name, options, mode):
    multiprocessing.set_forkserver_preload(["gela_envs.indoor.env", "gela_envs.aerial.env"])  # to import them once
    spawn = {"context": "forkserver"} if mode == "async" else {}
    if "wrappers" not in options:
        return gym.make_vec(f"gela_envs:{name}", 2, mode, spawn, split="val_unseen", **options)
    if mode == "vector_entry_point":  # `make_vec` keeps that keyword for Gymnasium's own
        return TaskVectorEnv(name.partition("-")[0].lower(), 2, split="val_unseen", **options)
    single = partial(gym.make, f"gela_envs:{name}", split="val_unseen", **options)
    return (gym.vector.AsyncVectorEnv if spawn else gym.vector.SyncVectorEnv)([single] * 2, **spawn)


def test_gymnasiums_checker_has_nothing_to_say(name, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(name, options).unwrapped)


@pytest.mark.matrix
def test_sync_async_and_native_batches_give_the_same_rollouts(name, options):
    def run(mode):
        envs = make_two(name, options | {"max_steps": 9}, mode)
        rng, steps = np.random.default_rng(0), [envs.reset(seed=7)]
        for _ in range(60):
            actions = np.where(rng.random(2) < 0.7, steps[-1][-1]["teacher_action"], rng.integers(8, size=2))
            steps.append(envs.step(actions))
        envs.close()
        return steps

    native = run("vector_entry_point")
    assert any(step[2].any() for step in native[1:])
    assert any(step[3].any() for step in native[1:])
    for mode in ("sync", "async"):
        for ours, theirs in zip(native, run(mode), strict=True):
            assert data_equivalence(ours[0], dict(theirs[0]), exact=True)
            np.testing.assert_equal(ours[1:-1], theirs[1:-1])
            np.testing.assert_equal(ours[-1], theirs[-1])


def test_the_teacher_succeeds_and_only_the_last_step_has_metrics(name, options):
    env = make(name, options)
    for episode_id in env.unwrapped.episode_ids[:20]:
        (observation, info), done = env.reset(options={"episode_id": episode_id}), False
        while not done:
            assert "metrics" not in info
            assert observation in env.observation_space
            assert info["action_mask"].dtype == np.int8
            observation, _, done, truncated, info = env.step(info["teacher_action"])
            assert not truncated
        assert (info["episode_id"], info["metrics"]["sr"]) == (episode_id, 1)


def test_observations_are_not_overwritten_by_later_steps(name, options):
    env = make(name, options)
    first, info = env.reset(seed=0)
    copy = deepcopy(first)
    env.step(info["teacher_action"])
    env.reset(seed=1)
    np.testing.assert_equal(first, copy)


@pytest.mark.matrix
@pytest.mark.parametrize("copied", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["deepcopy", "pickle"])
def test_a_copy_goes_on_alike_and_on_its_own(name, options, copied):
    def played(env, first):
        steps = [env.step(first)]
        while "metrics" not in steps[-1][-1]:
            steps.append(env.step(steps[-1][-1]["teacher_action"]))
        return [*steps, env.reset()]

    env, untouched = make(name, options), make(name, options)
    for each in (env, untouched):
        each.step(each.reset(seed=3)[1]["teacher_action"])
    twin, expected = copied(env), played(untouched, 1)
    played(copied(env), 2)
    np.testing.assert_equal(played(twin, 1), expected)
    np.testing.assert_equal(played(env, 1), expected)


def test_stable_baselines_checks_it_and_trains_in_it(name, options):
    options = {name: value for name, value in options.items() if value != "text"}  # it reads only numbers
    sizes = {"rgb_size": 36} if "rgb_size" in options else {}
    env = make(name, options | sizes | {"wrappers": [*filter(None, [options.get("wrappers")]), "no-scalars"]})
    check_for_stable_baselines(env, warn=False)
    assert PPO("MultiInputPolicy", env, n_steps=4, batch_size=4, n_epochs=1).learn(4).num_timesteps == 4


def test_misuse_is_named(name, options):
    env = make(name, options).unwrapped
    with pytest.raises(InputError, match="no episode 'nope'"):
        env.reset(options={"episode_id": "nope"})
    env.reset(seed=0)
    with pytest.raises(InputError, match="from 0 to"):
        env.step(999)
    env.step(0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
