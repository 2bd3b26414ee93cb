"""HAMT's rewards. `path` is the route after the action, and `moved` tells whether the action extended it."""

import numpy as np
from numba import njit

from gela_envs.indoor.metrics import SUCCESS_RADIUS_M, nearest, normalised


@njit(cache=True)
def r2r_reward(
    d: np.ndarray, path: np.ndarray, reference: np.ndarray, stopped: bool, moved: bool, old_cost: float, cost: float
) -> float:
    """STOP earns 2 + 2·nDTW on success, else −2. A move earns ±1 for progress, plus its change in nDTW.

    The costs are the path's warping costs before and after the action.
    """
    after, fidelity = d[path[-1], reference[-1]], normalised(cost, reference)
    if stopped:
        return 2 + 2 * fidelity if after < SUCCESS_RADIUS_M else -2.0
    if not moved:
        return 0.0
    before = d[path[-2], reference[-1]]
    missed_the_goal = 2 * (1 - before) if after > before and before <= 1 else 0.0
    return np.sign(before - after) + fidelity - normalised(old_cost, reference) - missed_the_goal


@njit(cache=True)
def cvdn_reward(d: np.ndarray, path: np.ndarray, goals: np.ndarray, stopped: bool, moved: bool) -> float:
    """STOP earns 2 in the goal room, else −2. A move earns ±1 for progress towards that room."""
    after = nearest(d, path[-1], goals)
    if stopped:
        return 2.0 if after == 0 else -2.0
    return np.sign(nearest(d, path[-2], goals) - after) if moved else 0.0
