"""The quick checks, from the data to the policy server. None needs PyTorch unless that is what it checks."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from gela_cli.checks.setup import Finding, Setup, simulator_at
from gela_core import InputError
from gela_envs.language.vocabulary import NO_WORDS
from gela_sim_bridge.live.drone import LiveDrone
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.policy.protocol import blank_observation
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions
from gela_sim_bridge.unreal.scenes import find_scenes

_ABOVE_THE_ORIGIN = Pose(0, 0, -70, 0)


def data(setup: Setup) -> Iterator[Finding]:
    for split in _splits(setup):
        world = setup.options.for_baseline().changed(split=split, simulator="none", scenes=None).listing()
        counts = f"{len(world.episode_ids):,} episodes in {len(set(world.episode_scenes.tolist()))} scenes"
        where = world.source if setup.data else "the built-in world"
        yield Finding("ok", f"{setup.chosen_task.name} {split}: {counts}, from {where}")


def features(setup: Setup) -> Iterator[Finding]:
    if not setup.chosen_task.has("features"):
        yield Finding("skipped", "This task has no feature files.")
        return
    for split in _splits(setup):
        table = setup.options.changed(split=split, tokenizer=NO_WORDS).listing().features
        if table:
            yield Finding("ok", f"every viewpoint of {split} has {table.width} values a view")
        else:
            yield Finding("ok", f"{split} is run without features")


def device(setup: Setup) -> Iterator[Finding]:
    import torch

    from gela_agent.devices import choose_device

    chosen = choose_device(setup.device)
    if setup.device == "auto" and chosen.type == "cpu" and shutil.which("nvidia-smi"):
        raise InputError(
            f"This machine has NVIDIA's driver, but PyTorch {torch.__version__} sees no GPU. Install a CUDA build "
            "that suits the driver and check CUDA_VISIBLE_DEVICES, or pass --device cpu."
        )
    try:
        (torch.ones(64, 64, device=chosen) @ torch.ones(64, 64, device=chosen)).sum().item()
    except RuntimeError as error:
        raise InputError(f"{chosen} cannot compute ({error}). Install a PyTorch that is built for it.") from None
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else f"{torch.get_num_threads()} threads"
    yield Finding("ok", f"PyTorch {torch.__version__} computes on {chosen} ({name})")


def ray(setup: Setup) -> Iterator[Finding]:
    from gela_training.distributed.node_check import check_nodes

    files = [path for path in (setup.data, setup.features) if path and path != "none"]
    for node in check_nodes(files):
        yield Finding("failed" if node.fault else "ok", str(node))


def simulator(setup: Setup) -> Iterator[Finding]:
    """Takes one frame. Nothing is moved in a running simulator, so this is safe during a flight."""
    address = setup.simulator or "embedded"
    options = SimulatorOptions(gpus=setup.gpus, depth_vis_scenes=setup.depth_vis_scenes)
    if address.startswith("airsim://"):
        with closing(LiveDrone(address, options)) as drone:
            yield Finding("ok", f"{address} has {drone}")
    elif not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task needs none.")
    elif address == "none" or (setup.options.address == "embedded" and not setup.options.built_in):
        raise InputError("Real episodes need frames. Pass --simulator unreal://SCENES_FOLDER or airsim://HOST:PORT.")
    else:
        yield _first_frame(setup, setup.options.address, options)


def policy(setup: Setup) -> Iterator[Finding]:
    if setup.policy is None:
        yield Finding("skipped", "No --policy was given.")
        return
    with PolicyClient(setup.policy, setup.keys, setup.deadline_s) as client:
        description = client.description
        began = time.perf_counter()
        logits, _ = client.act(blank_observation(description.observation), [None])
        took_ms = (time.perf_counter() - began) * 1000
    if not np.isfinite(logits.max()):
        raise InputError(f"{setup.policy} answers with logits that are not finite. Serve an earlier checkpoint.")
    what = f"a policy for {description.task}, after {description.weights_version:,} updates"
    yield Finding("ok", f"{setup.policy} serves {what}, and took a step in {took_ms:.0f} ms")


def _splits(setup: Setup) -> list[str]:
    return list(dict.fromkeys(["train", setup.split]))


def _first_frame(setup: Setup, address: str, options: SimulatorOptions) -> Finding:
    with closing(simulator_at(address, options)) as opened:
        if setup.data or not address.startswith("unreal://"):
            scenes = set(setup.options.dataset().scenes.tolist())
        else:
            scenes = set(setup.scenes or find_scenes(Path(address.partition("://")[2]).expanduser())) or {1}
        scene = min(opened.showable(scenes))
        began = time.perf_counter()
        opened.capture(0, scene, _ABOVE_THE_ORIGIN)
    took_s = time.perf_counter() - began
    return Finding("ok", f"{address} has {len(scenes)} scenes, and showed {scene} in {took_s:.1f} s")
