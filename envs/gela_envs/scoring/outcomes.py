"""Why a route missed its goal, by the causes in AerialVLN's supplement, as far as a rule can tell."""

import numpy as np

from gela_envs.contracts.world import Ending
from gela_envs.scoring.results import Attempt

SUCCESS, OTHER, NOT_FLOWN, ENDED_EARLY = "success", "other", "not flown", "ended early, cause unknown"
NOT_FLOWN_RULE = "The simulator failed. It counts as a failure, and is scored where it stood."
# The first that fits counts.
ROUTE_CAUSES = {
    "passed the goal": "It was where it could have succeeded, but did not end there.",
    "out of steps": "It reached the step limit.",
    "stopped early": "It stopped within the success radius of the reference path, after under 80% of its length.",
    ENDED_EARLY: "It ended as early as that, and its file does not say whether it stopped or ran out of steps.",
    "wrong direction": "It ended no nearer to the goal, in a straight line, than it began.",
    OTHER: "None of these, as when it follows a similar but wrong landmark.",
}


def route_cause(attempt: Attempt, passed: bool, route: np.ndarray, reference: np.ndarray, radius_m: float) -> str:
    """Returns the first of `ROUTE_CAUSES` that fits. Both paths are (points, 3) metres."""
    gaps = np.linalg.norm(reference - route[-1], axis=1)
    length = np.linalg.norm(np.diff(reference, axis=0), axis=1).sum()
    early = gaps.min() <= radius_m and attempt.metrics["tl"] < 0.8 * length
    if passed:
        return "passed the goal"
    if attempt.ending == Ending.OUT_OF_STEPS:
        return "out of steps"
    if early:
        return "stopped early" if attempt.ending == Ending.STOPPED else ENDED_EARLY
    return "wrong direction" if gaps[-1] >= np.linalg.norm(reference[-1] - route[0]) else OTHER
