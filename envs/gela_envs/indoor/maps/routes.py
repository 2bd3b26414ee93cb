"""Routes on a map: the shortest over known edges that pass only through visited nodes, as in DUET.

A map numbers its nodes in the order that they were first seen, so the start is 0.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

_TIE_M = 1e-5  # a route stays as it is unless another is shorter by more than rounding


class Routes(NamedTuple):
    """The routes of a map. Each array is (nodes, nodes), from a row's node to a column's."""

    metres: np.ndarray
    edges: np.ndarray  # how many
    onward: np.ndarray  # the node that the first edge leads to

    @classmethod
    def empty(cls, *shape: int) -> "Routes":
        return cls(np.zeros(shape), np.zeros(shape, np.int16), np.zeros(shape, np.int16))


@njit(cache=True)
def visit(routes: Routes, known: int, node: int, neighbours: np.ndarray, lengths: np.ndarray) -> int:
    """Add a node's edges to a map of `known` nodes, and let routes pass through it. Returns how many it now has."""
    metres, edges, onward = routes.metres, routes.edges, routes.onward
    count = max(known, node + 1, neighbours.max() + 1 if len(neighbours) else 0)
    for new in range(known, count):
        metres[new, :count] = metres[:count, new] = np.inf
        metres[new, new], edges[new, new], onward[new, new] = 0, 0, new
    for column, other in enumerate(neighbours):
        metres[node, other] = metres[other, node] = lengths[column]
        edges[node, other] = edges[other, node] = 1
        onward[node, other], onward[other, node] = other, node
    for a in range(count):
        for b in range(count):
            through = metres[a, node] + metres[node, b]
            if through < metres[a, b] - _TIE_M:
                metres[a, b], edges[a, b], onward[a, b] = through, edges[a, node] + edges[node, b], onward[a, node]
    return count
