"""The scores of one walk.

Here, and in `rewards` and `teachers`: `d` is a building's matrix of shortest walking distances in
metres; `path` is the nodes visited, start included, with no repeats in a row; `reference` is the
reference path; `goals` is the nodes that count as the goal.
"""

import numpy as np
from numba import njit

SUCCESS_RADIUS_M = 3.0

# What the two functions below give: for a task whose goal is a path's end, and for one with a set of goals.
PATH_SCORES = ("tl", "ne", "sr", "osr", "spl", "spl_ref", "ndtw", "sdtw", "cls")
GOAL_SET_SCORES = (
    *("gp", "tl", "in_goals", "ever_in_goals", "goal_spl", "ne", "sr", "osr", "spl"),
    *("ndtw", "efficiency", "efficiency_ref"),
)


@njit(cache=True)
def path_scores(d: np.ndarray, path: np.ndarray, reference: np.ndarray, cost: float) -> tuple[float, ...]:
    """Returns the `PATH_SCORES`. `spl` compares with the shortest route, and HAMT's `spl_ref` with the reference.

    `cost` is the path's warping cost, here and below.
    """
    walked, reference_length = length(d, path), length(d, reference)
    error, success, oracle_success, spl = _official_scores(d, path, reference[-1])
    spl_ref = success * reference_length / max(walked, reference_length, 0.01)
    fidelity = normalised(cost, reference)
    coverage = _coverage_weighted_by_length(d, path, reference)
    return walked, error, success, oracle_success, spl, spl_ref, fidelity, success * fidelity, coverage


@njit(cache=True)
def goal_set_scores(
    d: np.ndarray, path: np.ndarray, reference: np.ndarray, goals: np.ndarray, cost: float
) -> tuple[float, ...]:
    """Returns the `GOAL_SET_SCORES`. `sr`, `osr` and `spl` go by the reference's end. Efficiency is ℓ / max(TL, ℓ),
    even for a failure: ℓ is the shortest way to the reference's end, or for `efficiency_ref` the reference's length.
    """
    walked = length(d, path)
    at_start, at_end = nearest(d, path[0], goals), nearest(d, path[-1], goals)
    in_room = 1.0 if at_end == 0 else 0.0
    was_in_room = 0.0
    for node in path:
        if nearest(d, node, goals) == 0:
            was_in_room = 1.0
    spl_ref = in_room * at_start / max(walked, at_start, 0.01)
    error, success, oracle_success, spl = _official_scores(d, path, reference[-1])
    by_goals = at_start - at_end, walked, in_room, was_in_room, spl_ref
    efficiencies = _efficiency(d[path[0], reference[-1]], walked), _efficiency(length(d, reference), walked)
    return (*by_goals, error, success, oracle_success, spl, normalised(cost, reference), *efficiencies)


@njit(cache=True)
def length(d: np.ndarray, path: np.ndarray) -> float:
    total = 0.0
    for step in range(1, len(path)):
        total += d[path[step - 1], path[step]]
    return total


@njit(cache=True)
def nearest(d: np.ndarray, node: int, others: np.ndarray) -> float:
    """Returns the distance from a node to the nearest of `others`."""
    best = np.inf
    for other in others:
        best = min(best, d[node, other])
    return best


@njit(cache=True)
def normalised(cost: float, reference: np.ndarray) -> float:
    """nDTW = exp(−DTW / (3 m · reference nodes))."""
    return np.exp(-cost / (SUCCESS_RADIUS_M * len(reference)))


@njit(cache=True)
def _efficiency(needed: float, walked: float) -> float:
    return needed / walked if walked > needed else 1.0


@njit(cache=True)
def _official_scores(d: np.ndarray, path: np.ndarray, goal: int) -> tuple[float, float, float, float]:
    """Returns NE, SR, OSR and SPL."""
    error, shortest = d[path[-1], goal], d[path[0], goal]
    success = 1.0 if error < SUCCESS_RADIUS_M else 0.0
    oracle_success = 1.0 if nearest(d, goal, path) < SUCCESS_RADIUS_M else 0.0
    longer = max(length(d, path), shortest)
    return error, success, oracle_success, success * shortest / longer if longer > 0 else success


@njit(cache=True)
def _coverage_weighted_by_length(d: np.ndarray, path: np.ndarray, reference: np.ndarray) -> float:
    """CLS = PC · E / (E + |E − TL|), with coverage PC and E = PC · the reference's length."""
    coverage = 0.0
    for node in reference:
        coverage += np.exp(-nearest(d, node, path) / SUCCESS_RADIUS_M) / len(reference)
    expected = coverage * length(d, reference)
    spread = expected + abs(expected - length(d, path))
    return coverage * expected / spread if spread > 0 else coverage
