from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from tests.tiny import HAMT, world_and_policy

from gela_envs import Behaviour, rollout
from gela_training import ActorCritic, Batch, Imitate, Replay
from gela_training.engine.learner import Learner, replay_threads
from gela_training.engine.muon import layer_matrices, orthogonalised
from gela_training.stages.stage import StageConfig


@pytest.mark.parametrize(("budget", "count"), [(1, 1), (3000, 1), (3000, 2), (10**9, 3)])
def test_micro_batches_add_up_to_one_large_batch(budget, count):
    config = replace(HAMT, dropout=0, attention_dropout=0, feature_dropout=0, critic_dropout=0)
    world, policy = world_and_policy(config, max_steps=5)
    trajectories = list(rollout(world, policy, range(0, 48, 3), Behaviour()))
    objectives = [Imitate(0.2), ActorCritic()]
    whole = Replay(trajectories, trajectories, policy.replay(trajectories))
    sum(sum(each.losses(whole).values()) for each in objectives).backward()
    expected = {name: weight.grad for name, weight in policy.named_parameters()}
    replay, sizes = policy.replay, []
    policy.replay = lambda batch: (sizes.append([policy.tokens(each) for each in batch]), replay(batch))[1]
    with replay_threads(count) as threads:
        Learner(policy, StageConfig(clip_norm=1e9), budget, threads).backpropagate(
            [Batch(trajectories, [each]) for each in objectives], seed=0
        )
    torch.testing.assert_close({name: weight.grad for name, weight in policy.named_parameters()}, expected)
    assert len(sizes) > 2
    assert all(len(batch) == 1 or sum(batch) * count <= budget for batch in sizes)


def test_the_rate_warms_up_and_decays():
    config = StageConfig(steps=12, learning_rate=2, warmup_steps=2, final_rate_share=0.5)
    assert [config.rate_at(step) for step in (0, 1, 2, 7)] == [1, 2, 2, 1.5]


@pytest.mark.parametrize("shape", [(24, 96), (96, 24)])
def test_muon_keeps_a_matrixs_singular_vectors_and_evens_out_its_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 9, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25


def test_muon_learns_and_goes_on_exactly_from_its_saved_state():
    world, policy = world_and_policy(replace(HAMT, dropout=0), max_steps=5)
    batches = [Batch(list(rollout(world, policy, range(0, 24, 3), Behaviour())), [Imitate()])]
    config = StageConfig(steps=8, learning_rate=3e-3, optimiser="muon")

    def update(learner, steps):
        losses = []
        for step in steps:
            losses.append(learner.backpropagate(batches, seed=step)["loss/imitation"])
            learner.apply(step)
        return losses

    learner = Learner(policy, config, 10**9)
    early = update(learner, range(4))
    weights, moments = deepcopy((policy.state_dict(), learner.state_dict()))
    assert {"momentum", "exp_avg"} <= {name.rpartition(".")[2] for name in moments}
    late = update(learner, range(4, 8))
    assert late[-1] < 0.9 * early[0]

    policy.load_state_dict(weights)
    resumed = Learner(policy, config, 10**9)
    resumed.load_state_dict(moments)
    assert update(resumed, range(4, 8)) == late


def test_muon_trains_a_policy_in_which_only_matrices_learn():
    world, policy = world_and_policy(HAMT, max_steps=2)
    matrices = layer_matrices(policy)
    for name, weight in policy.named_parameters():
        weight.requires_grad_(name in matrices)
    before = deepcopy(policy.state_dict())
    learner = Learner(policy, StageConfig(steps=1, optimiser="muon"), 10**9)
    learner.backpropagate([Batch(list(rollout(world, policy, [0], Behaviour())), [Imitate()])], seed=0)
    learner.apply(0)
    moved = {name for name, weight in policy.state_dict().items() if not torch.equal(weight, before[name])}
    assert moved
    assert moved <= matrices
