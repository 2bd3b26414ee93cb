"""CUDA against the CPU, on data that is made here. `python -m benchmarks.gpu` runs these; without a GPU they skip."""

import os
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.tiny import POINTING, drone_and_policy, flight_config, run_config, small_resnets
from tests.training.test_devices import POLICIES as GELAS
from tests.training.test_devices import differentiate

from gela_agent import Eyes, Interface, RecurrentConfig, load_policy
from gela_agent.encoders.frame_encoder import FEATURES, with_frame_encoder
from gela_agent.encoders.resnets import FrozenResNets
from gela_agent.encoders.runtimes import HalfPrecision
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq
from gela_envs import Behaviour, rollout
from gela_envs.aerial.task import AERIAL
from gela_training import ActorCritic, Batch, PretrainConfig, evaluate, train
from gela_training.data.collector import Job
from gela_training.distributed.actors import collectors
from gela_training.runs.run import Run
from gela_training.stages.pointing import ImitateAndPoint

GPU = os.environ.get("GELA_TEST_GPU", "cuda")  # "cpu" rehearses the tests themselves
pytestmark = pytest.mark.skipif(GPU == "cuda" and not torch.cuda.is_available(), reason="this needs a GPU")

POLICIES = GELAS | {
    "seq2seq": lambda: drone_and_policy(Seq2Seq, RecurrentConfig(16), max_steps=6),
    "cma": lambda: drone_and_policy(CrossModalAttention, RecurrentConfig(16), "pixels", max_steps=6),
}
TOLERANCES = {"float32": 0.03, "bfloat16": 0.25}  # of a norm. TF32 keeps ten bits, and bfloat16 seven.


def error(found, exact):
    found, exact = (
        torch.cat([torch.as_tensor(part).float().flatten().cpu() for part in each]) for each in (found, exact)
    )
    finite = exact.isfinite()
    assert torch.equal(found.isfinite(), finite)
    return float((found - exact)[finite].norm() / exact[finite].norm())


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", POLICIES)
def test_logits_and_gradients_are_the_cpus(name, precision):
    world, exact = POLICIES[name]()
    on_gpu = deepcopy(exact, {id(each): each for each in (exact.features, exact.object_table)}).to(GPU)
    on_gpu.precision, found = precision, []
    for policy in (exact, on_gpu):
        steps = []
        walked = list(rollout(world, policy, range(6), Behaviour(teacher_share=1.0), steps.append))
        objectives = [ImitateAndPoint(), ActorCritic()] if name in GELAS else [ActorCritic()]
        with policy.as_acting():
            found.append(([each.logits for each in steps], differentiate(policy, [Batch(walked, objectives)])))
    for expected, ours in zip(*found, strict=True):
        assert error(ours, expected) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("policy", ["indoors", "gela", "cma"])
def test_every_stage_trains_and_the_run_resumes_on_a_cpu(tmp_path, policy, precision):
    stages = {"imitation": 1, "dagger": 1, "rl": 2}
    if policy == "indoors":
        pretrain = PretrainConfig(4, 4, mrc=0, validation_samples=4)
        config = run_config(**stages, split="val_seen", model=POINTING, pretrain=pretrain)
    else:
        config = replace(flight_config(**stages), policy=policy, max_steps=10)
    last = sum(each.steps for each in config.active_stages.values())
    train(replace(config, device=GPU, precision=precision), tmp_path, stop_after=last - 1)
    train(config, tmp_path, resume=True)
    assert Run(tmp_path).finished
    assert all(weight.isfinite().all() for weight in load_policy(Run(tmp_path).last).parameters())


def test_an_evaluation_takes_the_cpus_first_actions():
    policy = POLICIES["paper"]()[1]
    exact, ours = (
        [each.actions[0] for each in evaluate(policy.to(device), "r2r", "val_unseen@200", max_steps=1).trajectories]
        for device in ("cpu", GPU)
    )
    assert np.mean(np.equal(exact, ours)) > 0.97


def test_the_resnets_in_float16_give_the_cpus_features(tmp_path):
    """The colour network is a whole ResNet-50. Its random weights are scaled as training leaves them."""
    transformers = pytest.importorskip("transformers", exc_type=ImportError)
    torch.manual_seed(0)
    colour = transformers.ResNetForImageClassification(transformers.ResNetConfig())
    for name, weight in colour.named_parameters():
        if name.endswith("layer.2.normalization.weight"):  # a block's last, which else doubles the variance
            weight.data.fill_(0.3)
    colour.save_pretrained(tmp_path)
    eyes = Eyes(colour_model=str(tmp_path), depth_weights="random")

    def networks():
        return FrozenResNets(eyes.colour_model, eyes.depth_weights)

    if GPU == "cpu":  # which would choose another runtime, and is slow in float16
        encode, sizes = HalfPrecision(networks(), torch.device(GPU)), {"rgb_size": 64, "depth_size": 64}
    else:
        encode, sizes = eyes.encoder_on(GPU), {"rgb_size": eyes.rgb_size, "depth_size": eyes.depth_size}
    world = AERIAL.options(split="short_val_unseen", max_steps=2, **sizes).open()
    (flight,) = rollout(world, None, [0], Behaviour())
    frames = [flight.observations[name].copy() for name in ("rgb", "depth")]
    for found, exact in zip(encode(*frames), networks()(*map(torch.as_tensor, frames)), strict=True):
        assert found.dtype == np.float16
        assert error([found], [exact]) < 0.05


def test_actors_encode_on_the_gpu_and_act_through_a_server_there(tmp_path):
    pytest.importorskip("ray", exc_type=ImportError)
    pytest.importorskip("transformers", exc_type=ImportError)
    eyes, options = small_resnets(tmp_path), AERIAL.options(split="short_val_unseen", max_steps=4)
    world = with_frame_encoder(options, eyes, GPU).open(2)
    policy, job = Seq2Seq(Interface.of(world), RecurrentConfig(16)).to(GPU), Job.of(world, range(6), Behaviour(1.0))
    with collectors(2, 2, world.options, served=True) as pool:
        flown = {each.episode_id: each.observations for each in pool.collect(job, policy)}
    networks = FrozenResNets(eyes.colour_model, eyes.depth_weights)
    for each in rollout(world.world, None, job.episodes, job.behaviour):
        exact = networks(*(torch.as_tensor(each.observations[name]) for name in ("rgb", "depth")))
        assert error([flown[each.episode_id][name].copy() for name in FEATURES], exact) < 0.05
