"""Connectivity files, and the tables of neighbours and distances made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_records
from gela_envs.indoor.data.views import direction, sighting_order, snap

_MOST_VIEWPOINTS = 3000  # distances take the square of it; real buildings have a few hundred
_SHORTEST_EDGE_M = 1e-9  # two viewpoints at one spot are still joined, and a route never circles between them


class Viewpoint(msgspec.Struct):
    """A record of a connectivity file."""

    image_id: str | int
    pose: Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)]  # 4×4, row by row
    included: bool
    unobstructed: list[bool]  # walkable to record j


@dataclass(frozen=True)
class Building:
    """The included viewpoints of one scan. A node is a viewpoint's place in `viewpoints`."""

    scan: str
    viewpoints: list[str]
    positions: np.ndarray  # (nodes, 3) metres
    edges: np.ndarray  # (nodes, nodes) bool

    @classmethod
    def read(cls, scan: str, path: Path) -> "Building":
        records = [record for _, record in read_records(path, Viewpoint, "a connectivity file")]
        if len(records) > _MOST_VIEWPOINTS:
            raise InputError(f"{path} is over the limit of {_MOST_VIEWPOINTS:,} viewpoints. Divide the building.")
        for number, record in enumerate(records, start=1):
            if len(record.unobstructed) != len(records) or not np.isfinite(record.pose).all():
                raise InputError(
                    f"{path}, record {number}: needs a finite `pose`, and one `unobstructed` entry for each "
                    f"of the {len(records)} records. Download the file again."
                )
        kept = [index for index, record in enumerate(records) if record.included]
        viewpoints = [str(records[index].image_id) for index in kept]
        if not kept or len(set(viewpoints)) < len(kept):
            raise InputError(f"{path}: needs included viewpoints, each with its own `image_id`. Mend the file.")
        edges = np.array([record.unobstructed for record in records])[np.ix_(kept, kept)]
        np.fill_diagonal(edges, False)
        for a, b in np.argwhere(edges & ~edges.T)[:1]:
            raise InputError(
                f"{path}: {viewpoints[a]} leads to {viewpoints[b]} but not back. Make `unobstructed` symmetric."
            )
        return cls(scan, viewpoints, np.array([records[index].pose[3:12:4] for index in kept]), edges)

    @cached_property
    def nodes(self) -> dict[str, int]:
        return {viewpoint: node for node, viewpoint in enumerate(self.viewpoints)}

    @cached_property
    def edge_lengths(self) -> np.ndarray:
        """(nodes, nodes) metres; 0 where there is no edge."""
        straight = np.linalg.norm(self.positions[:, None] - self.positions, axis=-1)
        return np.maximum(straight, _SHORTEST_EDGE_M) * self.edges

    @cached_property
    def distances(self) -> np.ndarray:
        """(nodes, nodes) shortest walking distances in metres; infinite where there is no way."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and a warm cache never needs it

        return csgraph.dijkstra(csr_array(self.edge_lengths))

    def shortest_route(self, start: int, goal: int) -> list[int]:
        """Returns the nodes of the shortest way, with both ends. There must be a way."""
        route = [start]
        while route[-1] != goal:
            ways = self.edge_lengths[route[-1]] + self.distances[goal]
            route.append(int(np.where(self.edges[route[-1]], ways, np.inf).argmin()))
        return route

    def walk(self, viewpoints: Sequence[str]) -> list[int]:
        """Returns a route's nodes, with repeats in a row merged. Raises unless every move follows an edge."""
        route: list[int] = []
        for node in map(self.node, viewpoints):
            if route and node == route[-1]:
                continue
            if route and not self.edges[route[-1], node]:
                raise InputError(
                    f"it jumps from {self.viewpoints[route[-1]]} to {self.viewpoints[node]}, which are not "
                    f"neighbours in scan {self.scan}. List every viewpoint on the way."
                )
            route.append(node)
        return route

    def node(self, viewpoint: str) -> int:
        if viewpoint not in self.nodes:
            raise InputError(
                f"{viewpoint!r} is not an included viewpoint of scan {self.scan}. "
                "Check the id against the connectivity file."
            )
        return self.nodes[viewpoint]


class Graph(NamedTuple):
    """Several buildings in flat arrays, for compiled code.

    Node n of building b has row `first_row[b] + n` in the tables. Their columns are that node's
    candidates in action order, padded to the largest degree.
    """

    first_row: np.ndarray  # (buildings + 1,)
    first_distance: np.ndarray  # (buildings + 1,) where each building's matrix starts in `distances`
    distances: np.ndarray
    positions: np.ndarray  # (rows, 3)
    degrees: np.ndarray  # (rows,)
    neighbours: np.ndarray  # nodes
    views: np.ndarray  # the view that shows each neighbour
    headings: np.ndarray  # in the world's frame
    elevations: np.ndarray
    lengths: np.ndarray  # metres

    @classmethod
    def of(cls, buildings: Sequence[Building]) -> "Graph":
        sizes = np.array([0] + [len(building.viewpoints) for building in buildings])
        degrees = np.concatenate([building.edges.sum(axis=1) for building in buildings])
        shape = (len(degrees), max(degrees.max(), 1))
        neighbours, (headings, elevations, lengths) = np.zeros(shape, np.int32), np.zeros((3, *shape))
        every_node = ((building, node) for building in buildings for node in range(len(building.viewpoints)))
        for row, (building, node) in enumerate(every_node):
            near = np.flatnonzero(building.edges[node])
            heading, elevation = direction(building.positions[near] - building.positions[node])
            order, used = sighting_order(heading, elevation), np.s_[row, : len(near)]
            neighbours[used], headings[used], elevations[used] = near[order], heading[order], elevation[order]
            lengths[used] = building.edge_lengths[node, near[order]]
        return cls(
            first_row=sizes.cumsum(),
            first_distance=(sizes**2).cumsum(),
            distances=np.concatenate([building.distances.ravel() for building in buildings]),
            positions=np.concatenate([building.positions for building in buildings]),
            degrees=degrees,
            neighbours=neighbours,
            views=snap(headings, elevations),
            headings=headings,
            elevations=elevations,
            lengths=lengths,
        )

    def building(self, index: int, scan: str, viewpoints: Sequence[str]) -> Building:
        """Returns one building out of the tables. `viewpoints` has an id for every row."""
        rows = slice(self.first_row[index], self.first_row[index + 1])
        neighbours = self.neighbours[rows]
        node, column = np.nonzero(np.arange(neighbours.shape[1]) < self.degrees[rows, None])
        edges = np.zeros((len(neighbours),) * 2, bool)
        edges[node, neighbours[node, column]] = True
        return Building(scan, list(viewpoints[rows]), self.positions[rows], edges)
