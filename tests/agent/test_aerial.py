from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from tests.city import episode, write_split
from tests.tiny import DRONE, HAMT, LEG_BY_LEG, drone_and_policy

from gela_agent import Interface, Policy, RecurrentConfig, load_policy, losses, save_policy
from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.migrations.leg_by_leg import LegByLegDrone
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.policies.drone.state import Log, advance
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq
from gela_envs import Behaviour, rollout
from gela_envs.aerial.encoders import histograms, regions
from gela_envs.aerial.task import AERIAL
from gela_sim_bridge.city.render import render
from gela_sim_bridge.city.terrain import CELLS, MATERIALS, City
from gela_sim_bridge.pose import Pose

POLICIES = {
    "gela": (AerialGela, replace(HAMT, recent_steps=3)),
    "small gela": (AerialGela, DRONE),
    "leg by leg": (LegByLegDrone, LEG_BY_LEG),
    "seq2seq": (Seq2Seq, RecurrentConfig(16, previous_action=True)),
    "cma": (CrossModalAttention, RecurrentConfig(16)),
}


@pytest.mark.parametrize("encoder", ["histogram", "pixels"])
@pytest.mark.parametrize("name", POLICIES)
@torch.no_grad()
def test_replay_equals_acting_step_by_step(name, encoder, tmp_path):
    world, policy = drone_and_policy(*POLICIES[name], encoder, max_steps=45)
    flights = list(rollout(world, policy, range(0, 40, 7), Behaviour(teacher_share=0.85)))
    assert len({flown.states for flown in flights}) > 1
    torch.testing.assert_close(policy.replay(flights), Policy.replay(policy, flights), atol=1e-5, rtol=0)
    save_policy(policy, tmp_path / "policy")
    torch.testing.assert_close(load_policy(tmp_path / "policy").replay(flights), policy.replay(flights))


def test_a_policy_acts_on_a_gymnasium_envs_raw_frames():
    world, policy = drone_and_policy(*POLICIES["small gela"])
    envs = gym.make_vec("gela_envs:AerialVLN-v0", 1, split="short_val_unseen", rgb_size=16, depth_size=16)
    world.start(np.arange(1), np.array([5]), np.zeros(1, np.uint64))
    raw = envs.reset(options={"episode_id": world.episode_ids[5]})[0]
    np.testing.assert_array_equal(policy.act(raw, [None])[0], policy.act(world.observe(np.arange(1)), [None])[0])


@pytest.mark.parametrize(("kind", "count"), [(Seq2Seq, 2_961_429), (CrossModalAttention, 6_657_461)])
def test_the_baselines_have_the_originals_number_of_weights(kind, count):
    policy = kind(Interface("aerial", 8, 0, 10_038, None, 300, "keep_ends", Eyes()), RecurrentConfig())
    assert sum(weight.numel() for weight in policy.parameters()) == count


def test_inflection_weights():
    assert losses.inflection_weights(np.array([4, 4, 1, 1, 0]), 1.9) == pytest.approx([1.9, 1, 1.9, 1, 1.9])


def test_memory_counts_corners_and_stays_the_same_size():
    actions = np.array([0, 3, 3, 3, 4] + [1] * 4 + [2] + [1] * 2 + [2] * 3 + [1] * 485)
    frame_means = np.arange(500, dtype=np.float32)[:, None]
    odometry, history, log = advance(Log.empty(3, 1), actions, frame_means, np.array([2]))
    assert odometry[[3, 11, 13, 14, 499]].tolist() == [
        [0, 3, 0, 0],
        [1, 0, 6, 0],
        [1, 22, 6, 0],
        [1, 21, 6, 1],
        [1, 0, 485, 1],
    ]
    assert history[499, :, -1] == pytest.approx([498, 497, 497])
    assert log.bank.shape == (3, 9)


def test_histograms_tell_where_a_colour_is():
    rgb = np.full((1, 16, 16, 3), 128, np.uint8)
    rgb[0, :8, 11] = (20, 30, 220)
    colours, depths = histograms.encode(rgb, np.ones((1, 16, 16, 1), np.float32))
    assert np.flatnonzero(colours[0, :, 8]).tolist() == [5]
    assert colours[0, 5, [8, 28 + 8]] == pytest.approx([4 * 0.5**0.5, 4 * 0.5**1.5])
    assert depths[0, 0].tolist() == [0] * 11 + [1, 1, 1]


def test_regions_give_a_things_size_in_metres_at_any_distance():
    heights, materials = np.zeros((CELLS, CELLS), np.float32), np.zeros((CELLS, CELLS), np.uint8)
    heights[190:193, 156:164], materials[190:193, 156:164] = 30, MATERIALS.index("red paint")  # 16 m wide, 60 m north
    for north in (0, 20):
        rgb, depth = render(City(heights, materials, ()), Pose(north, 0, -20, 0), 64, 64)
        measures = regions.encode(rgb[None], depth.clip(0, 100)[None, ..., None] / 100)[1][0, 4, -16:]
        distance, (width, height) = 30 * np.exp(measures[6]), 13 * np.exp(measures[8:10] / 1.5) - 1
        assert (measures[:3].argmax(), distance, width, height) == pytest.approx((0, 59.5 - north, 16, 30), rel=0.1)


def test_shares_are_counted_over_episodes(tmp_path):
    data = write_split(tmp_path, [episode("A", [1, 1]), episode("B", [1, 1]), episode("C", [4])])
    assert AERIAL.baseline("action-sampling-counted", AERIAL.options(data=data)).shares == (3, 4, 0, 0, 1, 0, 0, 0)
