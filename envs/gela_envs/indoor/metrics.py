"""R2R's and CVDN's scores for one episode.

Here, and in `rewards` and `teachers`: `d` is a building's matrix of shortest walking distances in
metres; `path` is the nodes visited, start included, with no repeats in a row; `reference` is the
reference path; `goals` is the nodes that count as the goal.
"""

import numpy as np
from numba import njit

from gela_envs.warping import warping_cost

SUCCESS_RADIUS_M = 3.0

R2R_METRICS = ("tl", "ne", "sr", "osr", "spl", "spl_ref", "ndtw", "sdtw", "cls")
CVDN_METRICS = ("gp", "tl", "sr_ref", "osr_ref", "spl_ref", "ne", "sr", "osr", "spl")
CVDN_GOAL_METRICS = CVDN_METRICS[:5]  # those that need no planner or player path


@njit(cache=True)
def r2r_scores(d: np.ndarray, path: np.ndarray, reference: np.ndarray) -> tuple[float, ...]:
    """`R2R_METRICS`. `spl` compares with the shortest route, `spl_ref` with the reference path, as HAMT does."""
    return r2r_scores_at(d, path, reference, warping_cost(d, path, reference))


@njit(cache=True)
def r2r_scores_at(d: np.ndarray, path: np.ndarray, reference: np.ndarray, cost: float) -> tuple[float, ...]:
    """The same, for a path whose warping cost is known."""
    walked, reference_length = length(d, path), length(d, reference)
    error, success, oracle_success, spl = _official_scores(d, path, reference[-1])
    spl_ref = success * reference_length / max(walked, reference_length, 0.01)
    fidelity = normalised(cost, reference)
    coverage = _coverage_weighted_by_length(d, path, reference)
    return walked, error, success, oracle_success, spl, spl_ref, fidelity, success * fidelity, coverage


@njit(cache=True)
def cvdn_scores(d: np.ndarray, path: np.ndarray, reference: np.ndarray, goals: np.ndarray) -> tuple[float, ...]:
    """`CVDN_METRICS`. Official success is ending near the reference's end; HAMT's (`_ref`) is in the goal room."""
    walked, at_start, at_end = length(d, path), nearest(d, path[0], goals), nearest(d, path[-1], goals)
    in_room, was_in_room = 1.0 if at_end == 0 else 0.0, 0.0
    for node in path:
        if nearest(d, node, goals) == 0:
            was_in_room = 1.0
    spl_ref = in_room * at_start / max(walked, at_start, 0.01)
    error, success, oracle_success, spl = _official_scores(d, path, reference[-1])
    return at_start - at_end, walked, in_room, was_in_room, spl_ref, error, success, oracle_success, spl


@njit(cache=True)
def length(d: np.ndarray, path: np.ndarray) -> float:
    total = 0.0
    for step in range(1, len(path)):
        total += d[path[step - 1], path[step]]
    return total


@njit(cache=True)
def nearest(d: np.ndarray, node: int, others: np.ndarray) -> float:
    """The distance from a node to the nearest of `others`."""
    best = np.inf
    for other in others:
        best = min(best, d[node, other])
    return best


@njit(cache=True)
def normalised(cost: float, reference: np.ndarray) -> float:
    """nDTW = exp(−DTW / (3 m · reference nodes))."""
    return np.exp(-cost / (SUCCESS_RADIUS_M * len(reference)))


@njit(cache=True)
def _official_scores(d: np.ndarray, path: np.ndarray, goal: int) -> tuple[float, float, float, float]:
    """NE, SR, OSR and SPL."""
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
