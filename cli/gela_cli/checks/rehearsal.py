"""The ten-minute checks: a small rehearsal of days of work. Each stops once its share of the time is spent."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gela_cli.checks.setup import Finding, Setup, guarded, simulator_at
from gela_core import SimulatorFault
from gela_envs import Behaviour, Trajectory, rollout
from gela_envs.aerial.actions import TURN_LEFT
from gela_envs.aerial.labels.phrases import Phrases
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.world import require_goals
from gela_envs.language.hub import DETECTOR
from gela_envs.scoring.scores import format_scores, mean_scores

_PUSH_M = 10.0  # on the route itself, LAG would only replay the recorded actions
_LEAST_SR = {"recorded": 0.9, "lag": 0.5}
_LEAST_FLIGHTS = 4  # for each scene and teacher
_NEIGHBOUR_M = 3.0
_MOST_EPISODES = 500  # that a checkpoint is scored on
_ADVICE_IF_SLOWEST = {
    "rendering": "Add --envs, or GPUs to draw with.",
    "encoding": "Give each node a GPU, or more cores.",
    "acting": "Pass --policy-server, which acts for all the actors at once on the learner's device.",
}
_LEAST_CALLS, _MOST_CALLS = 3, 100


def scenes(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Measures frames a second in each scene, and how often the recorded flights and the LAG teacher succeed."""
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no simulator.")
        return
    listing = setup.options.listing()
    listing.dataset.require_goals()
    numbers = sorted(set(listing.episode_scenes.tolist()))
    deadline = time.monotonic() + budget_s
    for done, scene in enumerate(numbers):
        share_s = (deadline - time.monotonic()) / (len(numbers) - done)
        yield from guarded(_scene(setup, scene, share_s))


def neighbours(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Checks whether a drone's frames show another drone that shares its simulator, parked just ahead."""
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no simulator to share.")
        return
    flight = setup.options.listing().dataset.flight(0)
    pose = flight.start.moved(down_m=-20)
    with closing(simulator_at(setup.options.simulator, setup.options)) as simulator:
        depths = []
        for ahead_m in (-100, -100, _NEIGHBOUR_M):  # twice out of sight, to learn what moves by itself
            simulator.capture(1, flight.scene, pose.moved(ahead_m))
            depths.append(simulator.capture(0, flight.scene, pose).depth_m)
    alone, again, together = (np.count_nonzero(depth < _NEIGHBOUR_M + 1) for depth in depths)
    if together > max(alone, again):
        yield Finding("failed", "Two agents in one process see each other. Pass --agents 1, with twice the --envs.")
    else:
        yield Finding("ok", "two agents in one process do not see each other")


def frames(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Finds which of rendering, encoding and acting is slowest. They overlap, so that one sets a collection's pace.

    Each is timed alone, and scaled to the preset's actors.
    """
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no frames.")
        return
    from gela_agent.devices import choose_device, using_threads
    from gela_training.distributed.placement import cores_here
    from gela_training.engine.initial_policy import initial_policy
    from gela_training.engine.run_splits import open_splits

    name, config = _chosen_recipe(setup)
    device = str(choose_device(setup.device))
    splits = open_splits(config, None, device)
    policy = initial_policy(config, splits, None, resuming=False)
    options = splits[""].training[0].world.options
    actors = max(config.envs, 1)
    slot = np.zeros(1, np.int64)
    rate = partial(_calls_per_s, budget_s=budget_s / 3)
    with closing(replace(options, collisions=False).open()) as world:
        world.start(slot, np.zeros(1, np.int64), np.zeros(1, np.uint64))
        drawn = rate(lambda: world.step(slot, np.array([TURN_LEFT])))
        if world.faults:
            raise SimulatorFault(world.faults[0])
        batch = {name: rows.repeat(actors, axis=0) for name, rows in world.world.observe(slot).items()}
        observation = world.observe(slot)
    encoded = actors * rate(lambda: config.eyes.see(batch, device))
    with using_threads(1):  # as an actor has
        _, memories = policy.act(observation, [None])
        acted = rate(lambda: policy.act(observation, memories))
    at_once = min(actors, cores_here())
    rates = {
        "rendering": drawn * (actors if options.external_simulator else at_once),
        "encoding": encoded * (1 if config.eyes.encoder == "resnet" else at_once),
        "acting": acted * at_once,
    }
    slowest = min(rates, key=lambda part: rates[part])
    listed = ", ".join(f"{part} {rates[part]:,.0f}" for part in rates)
    text = f"the slowest is {slowest}. Frames/s for {name}'s {actors} actors on this machine, at most: {listed}"
    yield Finding("ok", f"{text}. {_ADVICE_IF_SLOWEST[slowest]}", {"slowest": slowest, "frames_per_s": rates})


def dagger(setup: Setup, budget_s: float) -> Iterator[Finding]:
    from gela_training.engine.forecast import dagger_round

    name, config = _chosen_recipe(setup)
    cost = dagger_round(config, budget_s)
    text = (
        f"a round of {name} ({cost.episodes:,} episodes) would take one actor {cost.seconds / 60:,.1f} minutes "
        f"and store {cost.gigabytes:.3g} GB, judging by {cost.measured_episodes} episodes"
    )
    yield Finding("ok", text, cost._asdict())


def recipe(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """Runs each stage of the drone's preset for one update in one scene. Without labels, it tries the detector."""
    if not setup.chosen_task.has("simulator") or not (setup.preset or _in_real_scenes(setup)):
        yield Finding("skipped", "This is for flights in --data or a --simulator, or for a --preset.")
        return
    from gela_training.engine.forecast import rehearse

    name, config = _chosen_recipe(setup)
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

    policy = open_policy(setup.checkpoint, setup.device)
    task = setup.chosen_task
    options = policy.interface.applied_to(setup.options.changed(observation="indices"), str(policy.device))
    with closing(options.open(2 if task.has("simulator") else 16)) as world:
        require_goals(world.labelled, world.source)
        policy.attach(world)
        sample = np.random.default_rng(0).permutation(len(world.episode_ids))[:_MOST_EPISODES].tolist()
        if task.has("simulator"):
            sample.sort(key=world.episode_scenes.item)
        behaviour = Behaviour(greedy=True, keep_observations=False)
        done = list(rollout(world, policy, _until(budget_s, sample, world.agents), behaviour))
    metric = task.headline
    values = [each.metrics[metric] for each in done]
    mean = float(np.mean(values))
    margin = 2 * float(np.std(values)) / math.sqrt(len(values))
    rows = task.published_scores(setup.split, setup.data)
    published = {name: row[metric] for name, row in rows.items() if metric in row}
    score = f"{metric.upper()} {_shown(metric, mean)} ± {_shown(metric, margin)}"
    text = f"{score} on {len(done)} episodes of {setup.split}"
    if published:
        text += ". Published: " + "; ".join(f"{name} {_shown(metric, value)}" for name, value in published.items())
    figures = {metric: mean, "margin": margin, "episodes": len(done), "published": published}
    is_released = "imported_from" in read_notes(find_checkpoint(setup.checkpoint))
    if is_released and published and mean + 1.5 * margin < min(published.values()):
        advice = "Use the features that it was trained on, and a fine-tuned file, not a pre-training one."
        yield Finding("failed", f"{text}. {advice}", figures)
    else:
        yield Finding("ok", text, figures)


def _in_real_scenes(setup: Setup) -> bool:
    return setup.chosen_task.has("simulator") and bool(setup.data or setup.options.external_simulator)


def _chosen_recipe(setup: Setup) -> tuple[str, Any]:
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

    detector = Detector(DETECTOR, choose_device(setup.device))
    flight = world.dataset.flight(0)
    views = world.views(flight.scene, [flight.start] * 4)
    began = time.perf_counter()
    detector(views, ["a building"])
    seconds = (time.perf_counter() - began) / len(views)
    text = (
        f"{setup.split} has no grounding labels, so pre-training is tried without. `gela data ground --task aerial` "
        f"makes them, at {seconds:.2f} s a frame here"
    )
    return Finding("ok", text, {"seconds_per_frame": seconds})


def _scene(setup: Setup, scene: int, budget_s: float) -> Iterator[Finding]:
    options = replace(setup.options, scenes=(scene,))
    with closing(simulator_at(options.simulator, options)) as simulator:
        worlds = {
            "recorded": AerialWorld(replace(options, teacher="recorded"), 2, simulator=simulator),
            "lag": AerialWorld(replace(options, start_push_m=_PUSH_M), 2, simulator=simulator),
        }
        dataset = worlds["lag"].dataset
        deadline = time.monotonic() + budget_s
        simulator.capture(0, scene, dataset.flight(0).start)  # which starts the scene, and so is not timed
        began = time.monotonic()
        flown = {name: _flown(world, dataset.first_episodes, (deadline - began) / 2) for name, world in worlds.items()}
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
    """Returns the teacher's flights, without those that were pushed into a wall before they began, unless all were."""
    flown = list(rollout(world, None, _until(budget_s, episodes, _LEAST_FLIGHTS), Behaviour(keep_observations=False)))
    for each in flown:
        if each.fault:
            raise SimulatorFault(each.fault)
    return [each for each in flown if len(each.route) > 1 or not world.options.start_push_m] or flown


def _until(budget_s: float, episodes: Sequence[int], at_least: int) -> Iterator[int]:
    """Yields episodes until the time is spent. Those under way are finished, so short ones do not count for more."""
    deadline = time.monotonic() + budget_s
    for number, episode in enumerate(episodes):
        if number >= at_least and time.monotonic() > deadline:
            return
        yield episode


def _shown(metric: str, value: float) -> str:
    return next(iter(format_scores({metric: value}, 1).values()))


def _calls_per_s(call: Callable[[], object], budget_s: float) -> float:
    call()  # the first may load or compile something
    calls, began = 0, time.perf_counter()
    while calls < _LEAST_CALLS or (calls < _MOST_CALLS and time.perf_counter() - began < budget_s):
        call()
        calls += 1
    return calls / (time.perf_counter() - began)
