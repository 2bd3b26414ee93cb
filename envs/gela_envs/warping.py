"""Dynamic time warping, which nDTW is made of in every task. It keeps one row of the alignment table."""

import numpy as np
from numba import njit


@njit(cache=True)
def begin_alignment(costs: np.ndarray) -> None:
    """Empties an alignment. `costs` has a place for each reference point, and one before them."""
    costs[:] = np.inf
    costs[0] = 0.0


@njit(cache=True)
def extend_alignment(costs: np.ndarray, gaps: np.ndarray, reference: np.ndarray) -> float:
    """Add a point that is `gaps[reference]` from the reference's. Returns the cheapest monotonic alignment so far."""
    diagonal, costs[0] = costs[0], np.inf
    for j in range(1, len(reference) + 1):
        diagonal, costs[j] = costs[j], gaps[reference[j - 1]] + min(diagonal, costs[j], costs[j - 1])
    return costs[len(reference)]


@njit(cache=True)
def warping_cost(gaps: np.ndarray, path: np.ndarray, reference: np.ndarray) -> float:
    """Returns the cost of aligning two whole paths, whose points are the rows and the columns of `gaps`."""
    costs = np.empty(len(reference) + 1)
    begin_alignment(costs)
    for point in path:
        extend_alignment(costs, gaps[point], reference)
    return costs[-1]
