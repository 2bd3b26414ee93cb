"""What the GPU path relies on, as far as it can be shown without one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.tiny import (
    DUET,
    HAMT,
    LEG_BY_LEG,
    MAPPING,
    POINTING,
    SMALL,
    drone_and_policy,
    flight_config,
    run_config,
    world_and_policy,
)

from gela_agent import RecurrentConfig, load_policy
from gela_agent.devices import computing_in
from gela_agent.migrations.leg_by_leg import LegByLegDrone
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.policies.hamt import observations
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq
from gela_envs import Behaviour, rollout
from gela_envs.indoor.data.features import FeatureTable
from gela_training import ActorCritic, Batch, Imitate, PretrainConfig, StageSetup, StepContext, evaluate, train
from gela_training.data.collector import Collector
from gela_training.engine.initial_policy import initial_policy
from gela_training.engine.run_splits import open_splits
from gela_training.runs.run import Run
from gela_training.stages.pointing import ImitateAndPoint

POLICIES = {
    "paper": lambda: world_and_policy(HAMT, max_steps=4),
    "small": lambda: world_and_policy(SMALL, max_steps=4),
    "objects": lambda: world_and_policy(HAMT, task="reverie", max_steps=4),
    "pointer": lambda: world_and_policy(POINTING, max_steps=4),
    "duet": lambda: world_and_policy(DUET, task="reverie", kind="map", max_steps=4),
    "small map": lambda: world_and_policy(MAPPING, kind="map", max_steps=4),
    "pointing drone": lambda: drone_and_policy(AerialGela, replace(POINTING, text_positions=300), max_steps=6),
    "drone": lambda: drone_and_policy(LegByLegDrone, LEG_BY_LEG, max_steps=6),
}


def differentiate(policy, objectives):
    for objective in objectives:
        sum(objective.take(policy, objective.items, 10**9).values()).backward()
    return [weight.grad for weight in policy.parameters() if weight.grad is not None]


@pytest.mark.matrix
@pytest.mark.parametrize("name", POLICIES)
def test_learning_never_reads_from_the_device(name):
    """PyTorch's meta device holds no values, so whatever would wait for a GPU fails there."""
    world, policy = POLICIES[name]()
    walked = list(rollout(world, policy, range(6), Behaviour()))
    gradients = differentiate(policy.to("meta").train(), [Batch(walked, [ImitateAndPoint(), ActorCritic()])])
    assert {gradient.device.type for gradient in gradients} == {"meta"}


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["mlm", "itm", "sap", "sar", "sprel", "gel"])
def test_nor_does_pretraining(task):
    weights = dict.fromkeys(("mlm", "mrc", "itm", "sap", "sar", "sprel", "gel"), 0) | {task: 1}
    config = run_config(pretrain=PretrainConfig(steps=1, batch_size=4, form="paper", **weights), split="val_seen")
    splits = open_splits(config, None)
    policy = initial_policy(config, splits, None, resuming=False).to("meta")
    stage = config.pretrain.build(StageSetup(policy, 0, splits["pretrain"], None, None))
    assert differentiate(policy, stage.batches(StepContext(0, Collector(4), 0, None)))


def test_a_resident_table_holds_the_same_views_and_is_shared_between_worlds():
    table = world_and_policy(SMALL)[0].features
    rows, views, cpu = np.array([0, 300, len(table) - 1]), np.array([35, 0, 7]), torch.device("cpu")
    resident = observations._resident(table, cpu)
    np.testing.assert_array_equal(resident[0][rows * 36 + views], table.views(rows, views))
    np.testing.assert_array_equal(resident[1][rows], table.means(rows))
    assert observations._resident(FeatureTable(table.paths[0]), cpu) is resident


@pytest.mark.matrix
@pytest.mark.parametrize("name", POLICIES)
def test_bfloat16_changes_gradients_a_little(name):
    world, policy = POLICIES[name]()
    objectives = [Batch(list(rollout(world, None, range(6), Behaviour())), [Imitate()])]
    exact = torch.cat([each.flatten() for each in differentiate(policy, objectives)])
    policy.zero_grad()
    policy.precision = "bfloat16"
    rough = torch.cat([each.flatten() for each in differentiate(policy, objectives)])
    assert 0 < (rough - exact).norm() / exact.norm() < 0.2


@pytest.mark.parametrize("kind", [Seq2Seq, CrossModalAttention, AerialGela])
def test_recurrent_layers_are_kept_out_of_autocast(kind):
    config = replace(POINTING, text_positions=300) if kind is AerialGela else RecurrentConfig(16)
    (world, policy), autocast = drone_and_policy(kind, config, max_steps=3), {}
    layers = [each for each in policy.modules() if isinstance(each, torch.nn.RNNBase)]
    for layer in layers:
        layer.register_forward_pre_hook(lambda own, _: autocast.update({own: torch.is_autocast_enabled("cpu")}))
    policy.precision = "bfloat16"
    differentiate(policy, [Batch(list(rollout(world, policy, range(2), Behaviour())), [Imitate()])])
    assert autocast == dict.fromkeys(layers, False) != {}


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_gpu_gets_tf32_and_attention_that_needs_no_plan_for_each_shape():
    cuda = torch.backends.cuda
    cuda.matmul.allow_tf32 = False
    cuda.enable_cudnn_sdp(True)
    for device, expected in (("cpu", (False, True)), ("cuda", (True, False))):
        with computing_in("float32", torch.device(device)):
            assert (cuda.matmul.allow_tf32, cuda.cudnn_sdp_enabled()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["indoors", "gela", "cma"])
def test_every_stage_trains_in_bfloat16_and_keeps_float32_weights(tmp_path, policy):
    stages = {"imitation": 1, "dagger": 1, "rl": 1}
    if policy == "indoors":
        config = run_config(**stages, split="val_seen", pretrain=PretrainConfig(4, 4, mrc=0, validation_samples=4))
    else:
        config = replace(flight_config(**stages), policy=policy, max_steps=10)
    train(replace(config, precision="bfloat16"), tmp_path)
    assert {weight.dtype for weight in load_policy(Run(tmp_path).last).parameters()} == {torch.float32}


@pytest.mark.slow
def test_evaluation_in_bfloat16_takes_mostly_the_same_first_actions():
    policy = world_and_policy(SMALL)[1]
    exact, rough = (
        [each.actions[0] for each in evaluate(policy, "r2r", max_steps=1, precision=precision).trajectories]
        for precision in ("float32", "bfloat16")
    )
    assert 0.9 < np.mean(np.equal(exact, rough)) < 1
