"""HAMT's rewards, and a form of each that never penalises following the reference path.

`path` is the route after the action, and `moved` tells whether the action extended it.
"""

import numpy as np
from numba import njit

from gela_envs.indoor.world.metrics import SUCCESS_RADIUS_M, nearest, normalised


@njit(cache=True)
def path_reward(
    d: np.ndarray,
    path: np.ndarray,
    reference: np.ndarray,
    aim: int,
    stopped: bool,
    moved: bool,
    old_cost: float,
    cost: float,
) -> float:
    """STOP earns 2 + 2·nDTW on success, else −2. A move earns ±1 for progress, plus its change in nDTW.

    Progress is towards `reference[aim]`. For HAMT that is always the goal; else it is the end of the current leg,
    which on a shortest path is the goal too. The costs are the path's warping costs before and after the action.
    """
    fidelity = normalised(cost, reference)
    if stopped:
        return 2 + 2 * fidelity if d[path[-1], reference[-1]] < SUCCESS_RADIUS_M else -2.0
    if not moved:
        return 0.0
    before, after = d[path[-2], reference[aim]], d[path[-1], reference[aim]]
    missed_the_goal = 2 * (1 - before) if after > before and before <= 1 and aim == len(reference) - 1 else 0.0
    return np.sign(before - after) + fidelity - normalised(old_cost, reference) - missed_the_goal


@njit(cache=True)
def goal_set_reward(
    d: np.ndarray, path: np.ndarray, goals: np.ndarray, stopped: bool, moved: bool, spared: bool
) -> float:
    """STOP earns 2 on a goal, else −2. A move earns ±1 for progress towards the nearest. If `spared`, 0 at least."""
    after = nearest(d, path[-1], goals)
    if stopped:
        reward = 2.0 if after == 0 else -2.0
    else:
        reward = np.sign(nearest(d, path[-2], goals) - after) if moved else 0.0
    return max(reward, 0.0) if spared else reward
