"""Dynamic time warping, which nDTW is made of in every task."""

import numpy as np
from numba import njit


@njit(cache=True)
def warping_cost(gaps: np.ndarray) -> float:
    """The cheapest monotonic alignment of two paths, given the distances from each point of one to the other's."""
    costs = np.full(gaps.shape[1] + 1, np.inf)  # one row of the alignment table at a time
    costs[0] = 0.0
    for row in gaps:
        diagonal, costs[0] = costs[0], np.inf
        for j in range(1, len(costs)):
            diagonal, costs[j] = costs[j], row[j - 1] + min(diagonal, costs[j], costs[j - 1])
    return costs[-1]
