"""Which of drawing, encoding and acting holds a drone's collection back."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from gela_cli.checks.rehearsal import chosen_recipe
from gela_cli.checks.setup import Finding, Setup
from gela_core import SimulatorFault
from gela_envs.aerial.actions import TURN_LEFT

_ADVICE = {
    "rendering": "Add --envs, or GPUs to draw with.",
    "encoding": "Give each node a GPU, or more cores.",
    "acting": "Pass --policy-server, which acts for all the actors at once on the learner's device.",
}
_LEAST_CALLS, _MOST_CALLS = 3, 100


def frames(setup: Setup, budget_s: float) -> Iterator[Finding]:
    """The three overlap, so the slowest sets the pace. Each is timed alone, and scaled to the preset's actors."""
    if not setup.chosen_task.has("simulator"):
        yield Finding("skipped", "This task has no frames.")
        return
    from gela_agent.devices import choose_device, using_threads
    from gela_training.distributed.placement import cores_here
    from gela_training.engine.initial_policy import initial_policy
    from gela_training.engine.run_splits import open_splits

    (name, config), device = chosen_recipe(setup), str(choose_device(setup.device))
    splits = open_splits(config, None, device)
    policy, options = initial_policy(config, splits, None, resuming=False), splits[""].training[0].world.options
    actors, slot, rate = max(config.envs, 1), np.zeros(1, np.int64), partial(_calls_per_s, budget_s=budget_s / 3)
    with closing(replace(options, collisions=False).open()) as world:
        world.start(slot, slot, slot.astype(np.uint64))
        drawn = rate(lambda: world.step(slot, slot + TURN_LEFT))
        if world.faults:
            raise SimulatorFault(world.faults[0])
        batch = {name: rows.repeat(actors, axis=0) for name, rows in world.world.observe(slot).items()}
        observation = world.observe(slot)
    encoded = actors * rate(lambda: config.eyes.see(batch, device))
    with using_threads(1):  # as an actor has
        acted = rate(partial(policy.act, observation, policy.act(observation, [None])[1]))
    at_once = min(actors, cores_here())
    rates = {
        "rendering": drawn * (actors if options.external_simulator else at_once),
        "encoding": encoded * (1 if config.eyes.encoder == "resnet" else at_once),
        "acting": acted * at_once,
    }
    slowest, listed = min(rates, key=rates.__getitem__), ", ".join(f"{part} {rates[part]:,.0f}" for part in rates)
    text = f"the slowest is {slowest}. Frames/s for {name}'s {actors} actors on this machine, at most: {listed}"
    yield Finding("ok", f"{text}. {_ADVICE[slowest]}", {"slowest": slowest, "frames_per_s": rates})


def _calls_per_s(call: Callable[[], object], budget_s: float) -> float:
    call()  # the first may load or compile something
    calls, began = 0, time.perf_counter()
    while calls < _LEAST_CALLS or (calls < _MOST_CALLS and time.perf_counter() - began < budget_s):
        call()
        calls += 1
    return calls / (time.perf_counter() - began)
