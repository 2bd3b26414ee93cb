"""Paths that nobody has described, drawn to be like a split's own."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.sparse import csgraph, csr_array

from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.tasks.r2r import R2RPath

Ends = tuple[str, str]  # a path's first and last viewpoints
_FIRST_ID = 10**6  # past R2R's own


def new_paths(
    dataset: Dataset, episodes: np.ndarray, count: int, rng: np.random.Generator, taken: Collection[Ends] = ()
) -> list[R2RPath]:
    """Returns `count` shortest paths, or all that there are, each with a random heading and one empty instruction.

    They are in the buildings of those episodes, and within their range of lengths. Each building and number of edges
    is drawn about as often as the episodes have it. None has the ends of a path of the split, or ends that are `taken`.
    """
    references, buildings = dataset.episodes.references, dataset.episodes.buildings[episodes]
    lengths_m = [dataset.building_of(each).distances.item(*references.row(each)[[0, -1]]) for each in episodes.tolist()]
    used, reach_m = {*taken, *path_ends(dataset)}, (min(lengths_m), max(lengths_m))
    pairs = [(n, *pair) for n in np.unique(buildings) for pair in _pairs(dataset.buildings[n], reach_m, used)]
    found, odds = np.array(pairs, np.int64).reshape(-1, 4), np.ones(len(pairs))
    for ours, theirs in ((found[:, 0], buildings), (found[:, 3], np.diff(references.starts)[episodes] - 1)):
        wanted = np.bincount(theirs, minlength=ours.max(initial=0) + 1)
        odds *= wanted[ours] / np.bincount(ours, odds)[ours]
    if not odds.any():
        return []
    drawn = rng.choice(len(found), min(count, int((odds > 0).sum())), replace=False, p=odds / odds.sum())
    paths = []
    for index, (number, start, goal, _) in enumerate(found[np.sort(drawn)].tolist()):
        building, heading = dataset.buildings[number], round(rng.uniform(0, 2 * np.pi), 3)
        route = [building.viewpoints[node] for node in building.shortest_route(start, goal)]
        distance = round(building.distances.item(start, goal), 2)
        paths.append(R2RPath(_FIRST_ID + index, building.scan, route, heading, [""], distance=distance))
    return paths


def path_ends(dataset: Dataset) -> set[Ends]:
    references, firsts = dataset.episodes.references, dataset.graph.first_row[dataset.episodes.buildings]
    starts, goals = (firsts + references.values[each] for each in (references.starts[:-1], references.starts[1:] - 1))
    return {(dataset.viewpoints[start], dataset.viewpoints[goal]) for start, goal in zip(starts, goals, strict=True)}


def _pairs(building: Building, reach_m: tuple[float, float], used: Collection[Ends]) -> Iterator[tuple[int, int, int]]:
    """Yields the start, the goal and the number of edges of each unused shortest path whose length is in reach."""
    metres, before = csgraph.dijkstra(csr_array(building.edge_lengths), return_predecessors=True)
    edges, starts = np.zeros(metres.shape, np.int64), np.arange(len(metres))
    for goals in metres.argsort(axis=1).T[1:]:
        edges[starts, goals] = edges[starts, before[starts, goals].clip(min=0)] + 1
    for start, goal in np.argwhere((metres >= reach_m[0]) & (metres <= reach_m[1]) & (edges > 0)).tolist():
        if (building.viewpoints[start], building.viewpoints[goal]) not in used:
            yield start, goal, edges.item(start, goal)
