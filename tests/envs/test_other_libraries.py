"""The environments under TorchRL and Tianshou.

Tianshou does not install beside the pinned pandas, so its test runs only where it is found. What it relies on is
tested everywhere.
"""

import json
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gela_envs import InputError, TaskVectorEnv

OPTIONS = {name: {} for name in ("R2R", "R4R", "RxR", "CVDN", "REVERIE")}
OPTIONS["AerialVLN"] = {"rgb_size": 16, "depth_size": 16}
every_environment = pytest.mark.parametrize("name", OPTIONS)


def options_of(name):
    return {"split": "val_unseen", "max_steps": 5} | OPTIONS[name]


def make(name, **options):
    return gym.make(f"gela_envs:{name}-v0", **options_of(name) | options)


@pytest.mark.slow
@every_environment
def test_torchrl_makes_it_by_name_or_wraps_it_or_a_native_batch(name):
    from torchrl.envs import GymEnv, GymWrapper

    single = (GymEnv(f"gela_envs:{name}-v0", **options_of(name)), GymWrapper(make(name)))
    assert [env.rollout(12, break_when_any_done=False).shape for env in single] == [(12,), (12,)]
    batch = gym.make_vec(f"gela_envs:{name}-v0", 2, autoreset_mode="Disabled", **options_of(name))
    steps = GymWrapper(batch).rollout(12, break_when_any_done=False)
    assert steps["next", "done"].any()
    assert steps["next", "instruction"].any(dim=-1).all()


@pytest.mark.slow
@every_environment
def test_torchrl_sees_the_same_observations_in_a_batch_that_restarts_at_once(name):
    import torch
    from torchrl.envs import GymWrapper

    def two():
        return SyncVectorEnv([partial(make, name)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)

    def act(tensordict):
        """One agent stops at every third step, while the other goes on."""
        actions.append([len(actions) % 3, 1])
        return tensordict.set("action", torch.tensor(actions[-1]))

    actions, wrapped, plain = [], GymWrapper(two(), categorical_action_encoding=True), two()
    wrapped.set_seed(3)
    steps = wrapped.rollout(8, act, break_when_any_done=False)
    plain.reset(seed=3)
    seen, _ = plain.reset()  # `set_seed` has reset it once
    for number, action in enumerate(actions):
        np.testing.assert_equal({key: steps[key][:, number].numpy() for key in seen}, dict(seen))
        seen = plain.step(np.array(action))[0]


@pytest.mark.slow
@every_environment
def test_tianshou_collects_from_it(name):
    pytest.importorskip("tianshou")
    from tianshou.algorithm.algorithm_base import RandomActionPolicy
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv

    envs, buffer = DummyVectorEnv([partial(make, name)] * 2), VectorReplayBuffer(100, 2)
    envs.seed(0)
    collector = Collector(RandomActionPolicy(envs.action_space[0]), envs, buffer)
    collector.reset()
    assert collector.collect(n_step=100, random=True).n_collected_steps == 100
    assert buffer[7].info.episode_id in make(name).unwrapped.episode_ids


@pytest.mark.parametrize(("name", "wrappers"), [*((name, ()) for name in OPTIONS), ("REVERIE", "map-moves")])
def test_each_info_entry_is_an_array_of_one_shape_at_every_step(name, wrappers):
    env, shapes = make(name, wrappers=wrappers), set()
    for seed in range(5):
        for info in (first := env.reset(seed=seed)[1], env.step(first["teacher_action"])[-1]):
            shapes |= {(key, np.asarray(value).shape) for key, value in info.items()}
    assert len(shapes) == len(dict(shapes))


def test_strings_and_lists_in_info_serve_as_plain_ones():
    info = make("R2R").reset(seed=0)[1]
    told = {key: info[key] for key in ("episode_id", "instruction", "candidates")}
    assert json.loads(json.dumps(told)) == pickle.loads(pickle.dumps(told)) == told
    candidates = list(info["candidates"])
    assert np.isin(np.array([candidates[0], "elsewhere"]), info["candidates"]).tolist() == [True, False]
    assert np.concatenate([info["candidates"], ["more"]]).tolist() == [*candidates, "more"]
    assert np.array([info["episode_id"], "other"]).tolist() == [info["episode_id"], "other"]


@pytest.mark.parametrize("maker", [gym.make, gym.make_vec])
def test_an_unknown_keyword_is_also_pythons_own_error(maker):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as caught:
        maker("gela_envs:R2R-v0", frameskip=1)
    assert isinstance(caught.value, InputError)


@pytest.mark.parametrize("name", ["R2R", "REVERIE"])
def test_a_native_batch_that_does_not_restart_matches_gymnasiums(name):
    def run(envs):
        steps = [envs.reset(seed=5)]
        for number in range(12):
            steps.append(step := envs.step(np.array([number % 3, 1])))
            if (ended := step[2] | step[3]).any():
                steps.append(envs.reset(options={"reset_mask": ended})[0])
        return steps

    native = gym.make_vec(f"gela_envs:{name}-v0", 2, autoreset_mode=AutoresetMode.DISABLED, **options_of(name))
    assert native.metadata["autoreset_mode"] == AutoresetMode.DISABLED
    np.testing.assert_equal(run(native), run(SyncVectorEnv([partial(make, name)] * 2, autoreset_mode="Disabled")))
    native.step([0, 1])
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        native.step([1, 1])


def test_a_native_batch_names_the_batch_that_restarts_at_once():
    with pytest.raises(InputError, match="vectorization_mode='sync'"):
        TaskVectorEnv("r2r", 2, autoreset_mode="SameStep", split="val_unseen")
    batch = gym.make_vec("gela_envs:R2R-v0", 2, "sync", {"autoreset_mode": "SameStep"}, split="val_unseen")
    batch.reset(seed=0)
    assert batch.step([0, 1])[-1]["_final_obs"].tolist() == [True, False]
