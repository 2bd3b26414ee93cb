"""Why an episode failed, by the causes in AerialVLN's supplement, as far as a rule can tell."""

import numpy as np

from gela_envs import Ending
from gela_envs.aerial import metrics as aerial
from gela_envs.aerial.world import AerialWorld
from gela_envs.indoor import metrics as indoor
from gela_envs.tasks import TaskWorld
from gela_tools.report.entries import Attempt

SUCCESS = "success"
# The first that fits counts.
RULES = {
    "collision": "The flight ended by the benchmark's depth rule.",
    "passed the goal": "It came within the success radius, but did not stop there.",
    "out of steps": "It reached the step limit.",
    "stopped early": "It stopped within the success radius of the reference path, after under 80% of its length.",
    "wrong direction": "It ended no nearer to the goal, in a straight line, than it began.",
    "other": "None of these, as when it follows a similar but wrong landmark, or the simulator fails.",
}


def outcome(world: TaskWorld, attempt: Attempt) -> str:
    suffix = "" if "sr" in attempt.metrics else "_ref"
    if attempt.metrics[f"sr{suffix}"]:
        return SUCCESS
    if attempt.ending == Ending.FAULT:
        return "other"
    if isinstance(world, AerialWorld):
        route, reference = attempt.route[:, :3], world.dataset.flight(attempt.episode).reference[:, :3]
        radius_m = aerial.SUCCESS_RADIUS_M
    else:
        positions, radius_m = world.dataset.building_of(attempt.episode).positions, indoor.SUCCESS_RADIUS_M
        route, reference = positions[attempt.route], positions[world.dataset.episodes.references.row(attempt.episode)]
    gaps, length = (
        np.linalg.norm(reference - route[-1], axis=1),
        np.linalg.norm(np.diff(reference, axis=0), axis=1).sum(),
    )
    fits = (
        attempt.ending == Ending.COLLIDED,
        attempt.metrics[f"osr{suffix}"],
        attempt.ending == Ending.OUT_OF_STEPS,
        gaps.min() <= radius_m and attempt.metrics["tl"] < 0.8 * length,
        gaps[-1] >= np.linalg.norm(reference[-1] - route[0]),
        True,
    )
    return next(cause for cause, fit in zip(RULES, fits, strict=True) if fit)
