"""The frozen ResNets: their files, and the runtimes that they run in."""

import argparse
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from tests.hub import require_model
from tests.processes import wait_for

from gela_agent.encoders.frame_encoder import Eyes, with_frame_encoder
from gela_agent.encoders.resnets import FrozenResNets, colour_digest, depth_resnet
from gela_agent.encoders.runtimes import Batching, HalfPrecision
from gela_core import InputError
from gela_envs.aerial.task import AERIAL
from gela_envs.language.hub import model_file
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.pose import Pose

EYES = Eyes(depth_weights="random")
TIMM = "timm/resnet50.a1_in1k"  # the weights of microsoft/resnet-50, under torchvision's names


def frames(count, size=224):
    rgb, depth = zip(
        *(render(build_city(1), Pose(0, 0, -40, 2 * yaw), size, size) for yaw in range(count)), strict=True
    )
    return np.stack(rgb), np.stack(depth)[..., None].clip(0, 100) / 100


def in_pytorch(networks, shown):
    return [each.numpy() for each in networks(*map(torch.as_tensor, shown))]


def errors(found, expected):
    return [np.linalg.norm(ours - exact) / np.linalg.norm(exact) for ours, exact in zip(found, expected, strict=True)]


@pytest.fixture(scope="module")
def networks():
    require_model(EYES.colour_model)
    return FrozenResNets(EYES.colour_model, "random")


def test_habitats_depth_checkpoint_loads_strictly_and_without_running_code(tmp_path):
    ours, path = depth_resnet("random").state_dict(), tmp_path / "gibson-2plus-resnet50.pth"
    assert ours["backbone.layer3.5.convs.6.weight"].shape == (512, 128, 1, 1)
    assert ours["backbone.layer1.0.downsample.0.weight"].shape == (128, 32, 1, 1)
    theirs = {f"actor_critic.net.visual_encoder.{name}": tensor + 1 for name, tensor in ours.items()}
    torch.save(
        {"state_dict": theirs | {"actor_critic.critic.fc.bias": torch.ones(1)}, "args": argparse.Namespace()}, path
    )
    loaded = depth_resnet(str(path))
    assert torch.equal(loaded.state_dict()["compression.0.weight"], ours["compression.0.weight"] + 1)
    assert loaded(torch.zeros(1, 1, 256, 256)).shape == (1, 128, 4, 4)
    for bad in ({"state_dict": dict(list(theirs.items())[1:])}, {"state_dict": theirs, "code": AERIAL.options()}):
        torch.save(bad, path)
        with pytest.raises(InputError, match="not DD-PPO's depth encoder"):
            depth_resnet(str(path))


@pytest.mark.slow
def test_the_cpus_runtime_gives_pytorchs_features_whatever_else_is_in_the_batch(networks):
    world = with_frame_encoder(AERIAL.options(split="short_val_unseen"), EYES).open()
    rgb, depth = frames(3)[0], frames(3, 256)[1]
    every, one = (EYES.see({"rgb": rgb[:n], "depth": depth[:n]}) for n in (3, 1))
    assert max(errors(every.values(), in_pytorch(networks, (rgb, depth)))) < 1e-3  # they are kept in float16
    for name, width in {"colour_features": 2048, "depth_features": 128}.items():
        assert every[name].shape[1:] == world.observation_space[name].shape == (16, width)
        np.testing.assert_allclose(every[name][:1], one[name], atol=0.02)
        assert not np.allclose(every[name][0], every[name][1], atol=0.02)


@pytest.mark.slow
def test_half_precision_keeps_the_features_within_a_few_hundredths(networks):
    half, shown = HalfPrecision(FrozenResNets(EYES.colour_model, "random"), torch.device("cpu")), frames(1, 64)
    assert 1e-4 < max(errors(found := half(*shown), in_pytorch(networks, shown))) < 0.05
    assert {each.dtype for each in found} == {np.dtype(np.float16)}


@pytest.mark.slow
def test_a_torchvision_file_is_the_same_network(networks, tmp_path):
    require_model(TIMM)
    tensors = safetensors.torch.load_file(published := model_file(TIMM, "model.safetensors"))
    # torchvision's own file is from before batch norms counted their batches.
    torch.save({name: each for name, each in tensors.items() if "num_batches" not in name}, path := tmp_path / "r.PTH")
    for each in (published, path):
        found = in_pytorch(FrozenResNets(str(each), "random"), shown := frames(1, 64))
        assert max(errors(found, in_pytorch(networks, shown))) < 1e-6
    before = colour_digest(str(path))
    for bad in ({name: tensors[name] for name in tensors.keys() - {"conv1.weight"}}, {"code": AERIAL.options()}, [1]):
        torch.save(bad, path)
        with pytest.raises(InputError, match="not torchvision's ResNet-50"):
            FrozenResNets(str(path), "random")
    assert colour_digest(str(path)) != before
    with pytest.raises(InputError, match=r"no file .*absent\.pth"):
        colour_digest(str(tmp_path / "absent.pth"))


@pytest.mark.slow
def test_the_runtimes_reports_are_off_before_it_is_loaded():
    code = "import os, sys, gela_agent; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True, timeout=120) == "1 False\n"


def test_frames_that_wait_are_encoded_together_and_each_caller_gets_its_own():
    batches, may_end = [], threading.Event()

    def encode(rgb, depth):
        batches.append(len(rgb))
        assert may_end.wait(60)
        if (rgb < 0).any():
            raise InputError("bad frame")
        return rgb + 1, -depth

    batching, asked = Batching(encode, 60), [np.full(count, count) for count in (1, 2, 3)]
    with ThreadPoolExecutor(3) as callers:
        answers = [callers.submit(batching, asked[0], asked[0])]
        wait_for(lambda: batches)
        answers += [callers.submit(batching, each, each) for each in asked[1:]]
        wait_for(lambda: len(batching._waiting) == 2)
        may_end.set()
    assert batches == [1, 5]
    for each, answer in zip(asked, answers, strict=True):
        np.testing.assert_array_equal(answer.result(), (each + 1, -each))
    with pytest.raises(InputError, match="bad frame"):
        batching(-asked[0], asked[0])
    assert batching(asked[0], asked[0])[0] == 2
