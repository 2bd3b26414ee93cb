"""The ten-minute checks: a small rehearsal of days of work. Each stops once its share of the time is spent."""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gela_cli.checks.setup import Finding, Setup, guarded
from gela_core import SimulatorFault
from gela_core.cache import cache_root
from gela_envs import Behaviour, Trajectory, rollout
from gela_envs.aerial.labels.phrases import Phrases
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.world import require_goals
from gela_envs.language.hub import DETECTOR
from gela_envs.scoring.scores import format_scores, mean_scores
from gela_sim_bridge.opening import open_simulator

_PUSH_M = 10.0  # on the route itself, LAG would only replay the recorded actions
_LEAST_SR = {"recorded": 0.9, "lag": 0.5}
_FLIGHTS = 4  # at the least, for each scene and teacher
_NEIGHBOUR_M = 3.0
_SAMPLE = 500  # episodes, at the most


def scenes(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """For each scene: frames a second, and the success of the recorded flights and of LAG."""
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no simulator.")
        return
    with closing(setup.options.open()) as listing:
        listing.dataset.require_goals()
    numbers = sorted(set(listing.episode_scenes.tolist()))
    deadline = time.monotonic() + budget_s
    for done, scene in enumerate(numbers):
        yield from guarded(_scene(setup, scene, (deadline - time.monotonic()) / (len(numbers) - done)))


def neighbours(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Whether a drone's frames show another drone that shares its simulator, parked just ahead."""
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no simulator to share.")
        return
    with closing((options := setup.options).open()) as listing:
        flight = listing.dataset.flight(0)
    simulator, pose = open_simulator(options.simulator, options, cache_root()), flight.start.moved(down_m=-20)
    assert simulator is not None
    with closing(simulator):
        depths = []
        for ahead_m in (-100, -100, _NEIGHBOUR_M):  # twice out of sight, to learn what moves by itself
            simulator.capture(1, flight.scene, pose.moved(ahead_m))
            depths.append(simulator.capture(0, flight.scene, pose).depth_m)
    alone, again, together = (np.count_nonzero(depth < _NEIGHBOUR_M + 1) for depth in depths)
    if together > max(alone, again):
        yield Finding("failed", "Two agents in one process see each other. Pass --agents 1, with twice the --envs.")
    else:
        yield Finding("ok", "two agents in one process do not see each other")


def dagger(setup: Setup, budget_s: float) -> Iterator[Finding]:
    from gela_training.engine.forecast import dagger_round

    name, config = chosen_recipe(setup)
    cost = dagger_round(config, budget_s)
    text = (
        f"a round of {name} ({cost.episodes:,} episodes) would take one actor {cost.seconds / 60:,.1f} minutes "
        f"and store {cost.gigabytes:.3g} GB, judging by {cost.measured_episodes} episodes"
    )
    yield Finding("ok", text, cost._asdict())


def recipe(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Every stage of the drone's preset, for one update in one scene. Without labels, the detector is tried instead."""
    if not setup.chosen_task.has("simulator") or not (setup.preset or _in_real_scenes(setup)):
        yield Finding("skipped", "This is for flights in --data or a --simulator, or for a --preset.")
        return
    from gela_training.engine.forecast import rehearse

    name, config = chosen_recipe(setup)
    scene = int(setup.options.for_baseline().listing().episode_scenes[0])
    config = replace(config, scenes=(scene,), device=setup.device)
    config = config.with_stage("pretrain", labels=str(setup.labels) if setup.labels else None)
    with closing(AerialWorld(replace(setup.options, scenes=(scene,)))) as world:
        if config.pretrain.steps and not Phrases(world.dataset, setup.labels).any:
            yield _detector(setup, world)
            config = config.with_stage("pretrain", gel=0)
    with tempfile.TemporaryDirectory() as folder:
        for stage, seconds in rehearse(config, Path(folder, "run")):
            text = f"{name} makes an update of {stage}, validates and saves, in {seconds:.0f} s"
            yield Finding("ok", text, {"stage": stage, "seconds": seconds})


def checkpoint(setup: Setup, budget_s: float) -> Iterator[Finding]:
    if setup.checkpoint is None:
        yield Finding("skipped", "No --checkpoint was given.")
        return
    from gela_agent.checkpoint import read_notes
    from gela_training.runs.checkpoints import open_policy
    from gela_training.runs.run import find_checkpoint

    policy, task = open_policy(setup.checkpoint, setup.device), setup.chosen_task
    options = policy.interface.applied_to(setup.options.changed(observation="indices"), str(policy.device))
    with closing(options.open(2 if task.has("simulator") else 16)) as world:
        require_goals(world.labelled, world.source)
        policy.attach(world)
        sample = np.random.default_rng(0).permutation(len(world.episode_ids))[:_SAMPLE].tolist()
        if task.has("simulator"):
            sample.sort(key=world.episode_scenes.item)
        behaviour = Behaviour(greedy=True, keep_observations=False)
        done = list(rollout(world, policy, _until(budget_s, sample, world.agents), behaviour))
    metric = task.headline
    values = [each.metrics[metric] for each in done]
    mean, margin = float(np.mean(values)), 2 * float(np.std(values)) / math.sqrt(len(values))
    published = {
        name: row[metric] for name, row in task.published_scores(setup.split, setup.data).items() if metric in row
    }
    text = (
        f"{metric.upper()} {_shown(metric, mean)} ± {_shown(metric, margin)} on {len(done)} episodes of {setup.split}"
    )
    if published:
        text += ". Published: " + "; ".join(f"{name} {_shown(metric, value)}" for name, value in published.items())
    released = "imported_from" in read_notes(find_checkpoint(setup.checkpoint))
    too_low = released and published and mean + 1.5 * margin < min(published.values())
    advice = ". Use the features that it was trained on, and a fine-tuned file, not a pre-training one."
    figures = {metric: mean, "margin": margin, "episodes": len(done), "published": published}
    yield Finding("failed", text + advice, figures) if too_low else Finding("ok", text, figures)


def _in_real_scenes(setup: Setup) -> bool:
    return setup.chosen_task.has("simulator") and bool(setup.data or setup.options.external_simulator)


def chosen_recipe(setup: Setup) -> tuple[str, Any]:
    from gela_training import preset

    name = setup.preset or ("aerial-gela" if _in_real_scenes(setup) else f"{setup.chosen_task.name}-cpu")
    config = preset(name).with_settings(data=setup.data, features=setup.features)
    if config.flight_options:
        config = config.with_settings(simulator=setup.simulator, split=setup.split, scenes=setup.scenes)
        config = config.with_settings(gpus=setup.gpus, depth_vis_scenes=setup.depth_vis_scenes)
        config = replace(config, eyes=replace(config.eyes, depth_weights=setup.depth_weights))
        config = replace(config, validation=replace(config.validation, split=setup.split))
    return name, config


def _detector(setup: Setup, world: AerialWorld) -> Finding:
    from gela_agent.devices import choose_device
    from gela_agent.encoders.detector import Detector

    flight, detector = world.dataset.flight(0), Detector(DETECTOR, choose_device(setup.device))
    frames, began = world.views(flight.scene, [flight.start] * 4), time.perf_counter()
    detector(frames, ["a building"])
    seconds = (time.perf_counter() - began) / len(frames)
    text = (
        f"{setup.split} has no grounding labels, so pre-training is tried without. `gela data ground --task aerial` "
        f"makes them, at {seconds:.2f} s a frame here"
    )
    return Finding("ok", text, {"seconds_per_frame": seconds})


def _scene(setup: Setup, scene: int, budget_s: float) -> Iterator[Finding]:
    options = replace(setup.options, scenes=(scene,))
    simulator = open_simulator(options.simulator, options, cache_root())
    assert simulator is not None
    with closing(simulator):
        worlds = {
            "recorded": AerialWorld(replace(options, teacher="recorded"), 2, simulator=simulator),
            "lag": AerialWorld(replace(options, start_push_m=_PUSH_M), 2, simulator=simulator),
        }
        dataset, began = worlds["lag"].dataset, time.monotonic()
        simulator.capture(0, scene, dataset.flight(0).start)
        start_s, began = time.monotonic() - began, time.monotonic()
        episodes = dataset.first_episodes
        flown = {name: _flown(world, episodes, (budget_s - start_s) / 2) for name, world in worlds.items()}
        rate = sum(len(each.route) for some in flown.values() for each in some) / (time.monotonic() - began)
    success = {name: mean_scores([each.metrics for each in some])["sr"] for name, some in flown.items()}
    text = (
        f"scene {scene}: {rate:,.0f} frames/s; expert replay SR {success['recorded']:.0%} of {len(flown['recorded'])}, "
        f"LAG SR {success['lag']:.0%} of {len(flown['lag'])} from starts {_PUSH_M:g} m off"
    )
    figures = {"scene": scene, "frames_per_s": rate, "expert_sr": success["recorded"], "lag_sr": success["lag"]}
    if success["recorded"] < _LEAST_SR["recorded"]:
        yield Finding("failed", f"{text}. Check that this is the episodes' scene, and --depth-vis-scenes.", figures)
    elif success["lag"] < _LEAST_SR["lag"]:
        yield Finding("failed", f"{text}. Train with --flight.plan-round-obstacles.", figures)
    else:
        yield Finding("ok", text, figures)


def _flown(world: AerialWorld, episodes: Sequence[int], budget_s: float) -> list[Trajectory]:
    """Without those that were pushed into a wall before they began, unless all were."""
    flown = list(rollout(world, None, _until(budget_s, episodes, _FLIGHTS), Behaviour(keep_observations=False)))
    for each in flown:
        if each.fault:
            raise SimulatorFault(each.fault)
    return [each for each in flown if len(each.route) > 1 or not world.options.start_push_m] or flown


def _until(budget_s: float, episodes: Sequence[int], at_least: int) -> Iterator[int]:
    """Episodes under way are finished, so that short ones do not count for more."""
    deadline = time.monotonic() + budget_s
    for number, episode in enumerate(episodes):
        if number >= at_least and time.monotonic() > deadline:
            return
        yield episode


def _shown(metric: str, value: float) -> str:
    return next(iter(format_scores({metric: value}, 1).values()))
