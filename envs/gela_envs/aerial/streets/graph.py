"""A scene's streets, for finding routes and measuring along them."""

from functools import cached_property
from random import Random

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from gela_sim_bridge.maps.features import StreetLinks

ROUTE_M = (300.0, 430.0)  # the shortest and the longest, as in map2seq; a small town has shorter ones
_LEAST_ROUTE_M = 80.0
_NEAR_LINKS = 60  # a search that stops so soon is far quicker, and is nearly always enough
_TINY_M = 1e-3  # a link of no length would count as none


class StreetGraph:
    """Every link goes both ways."""

    def __init__(self, streets: StreetLinks) -> None:
        self.nodes = streets.nodes
        self._links = np.unique(np.concatenate([streets.links, streets.links[:, ::-1]]), axis=0)
        self.lengths_m = self._lengths_m(self._links)

    def neighbours(self, node: int) -> list[int]:
        starts = self.lengths_m.indptr
        return self.lengths_m.indices[starts[node] : starts[node + 1]].tolist()

    @cached_property
    def is_junction(self) -> np.ndarray:
        return np.diff(self.lengths_m.indptr) > 2

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return self._tree.query(points)[1]

    def links_to(self, goal: int, node: int) -> float:
        """Returns the fewest links from a node to the goal, or from the nearest node that streets join with it."""
        links = dijkstra(self.lengths_m, indices=goal, unweighted=True, limit=_NEAR_LINKS)
        if np.isinf(links[node]):
            links = dijkstra(self.lengths_m, indices=goal, unweighted=True)
        if np.isinf(links[node]):
            joined = np.flatnonzero(np.isfinite(links))
            node = joined.item(np.linalg.norm(self.nodes[joined] - self.nodes[node], axis=1).argmin())
        return links.item(node)

    def only(self, kept: np.ndarray) -> csr_array:
        """Returns the lengths of the links between the nodes where `kept` is true."""
        return self._lengths_m(self._links[kept[self._links].all(axis=1)])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes)

    def _lengths_m(self, links: np.ndarray) -> csr_array:
        lengths_m = np.linalg.norm(self.nodes[links[:, 0]] - self.nodes[links[:, 1]], axis=1) + _TINY_M
        return csr_array((lengths_m, tuple(links.T.astype(np.int32))), (len(self.nodes),) * 2)


def random_route(lengths_m: csr_array, start: int, rng: Random) -> list[int] | None:
    """Returns the nodes of a shortest path from the start, or None if its streets lead nowhere far enough."""
    shortest_m, longest_m = ROUTE_M
    reached_m, before = dijkstra(lengths_m, indices=start, limit=longest_m, return_predecessors=True)
    reached = np.flatnonzero(np.isfinite(reached_m))
    least_m = max(reached_m[reached].max() * shortest_m / longest_m, _LEAST_ROUTE_M)
    goals = reached[reached_m[reached] >= least_m].tolist()
    if not goals:
        return None
    nodes = [rng.choice(goals)]
    while nodes[-1] != start:
        nodes.append(before.item(nodes[-1]))
    return nodes[::-1]
