"""Paths that nobody has described, drawn to be like a split's own."""

from collections.abc import Collection, Iterator

import numpy as np

from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.tasks.r2r import R2RPath


def new_paths(
    dataset: Dataset,
    episodes: np.ndarray,
    count: int,
    rng: np.random.Generator,
    taken: Collection[tuple[str, str]] = (),
) -> list[R2RPath]:
    """So many shortest paths, or all that there are, each with one empty instruction and a random heading.

    They are in the buildings of those episodes, whose lengths they keep within. Each building and number of edges is
    drawn about as often as the episodes have it. None has the ends of an episode's path, or a pair that is `taken`.
    """
    buildings, edges = dataset.episodes.buildings[episodes], np.diff(dataset.episodes.references.starts)[episodes] - 1
    ends = [(dataset.building_of(each), dataset.episodes.references.row(each)[[0, -1]]) for each in episodes.tolist()]
    lengths_m = [building.distances[start, goal] for building, (start, goal) in ends]
    used = {*taken, *path_ends(dataset)}
    found = np.array(
        [
            each
            for number in np.unique(buildings)
            for each in _pairs(dataset, number, min(lengths_m), max(lengths_m), used)
        ]
    )
    if not len(found):
        return []
    odds = np.ones(len(found))
    for column, theirs in ((0, buildings), (3, edges)):
        wanted = np.bincount(theirs, minlength=found[:, column].max() + 1)
        odds *= wanted[found[:, column]] / np.bincount(found[:, column], odds).clip(min=1e-12)[found[:, column]]
    drawn = (
        rng.choice(len(found), min(count, np.count_nonzero(odds)), replace=False, p=odds / odds.sum())
        if odds.any()
        else []
    )
    paths = []
    for index, (number, start, goal, _) in enumerate(found[np.sort(drawn).astype(int)].tolist()):
        building, heading = dataset.buildings[number], round(rng.uniform(0, 2 * np.pi), 3)
        route = [building.viewpoints[node] for node in building.shortest_route(start, goal)]
        distance = round(building.distances.item(start, goal), 2)
        paths.append(R2RPath(FIRST_ID + index, building.scan, route, heading, [""], distance=distance))
    return paths


FIRST_ID = 10**6  # past R2R's own


def path_ends(dataset: Dataset) -> set[tuple[str, str]]:
    references, firsts = dataset.episodes.references, dataset.graph.first_row[dataset.episodes.buildings]
    starts, goals = (firsts + references.values[each] for each in (references.starts[:-1], references.starts[1:] - 1))
    return {(dataset.viewpoints[start], dataset.viewpoints[goal]) for start, goal in zip(starts, goals, strict=True)}


def _pairs(
    dataset: Dataset, number: int, least_m: float, most_m: float, used: Collection[tuple[str, str]]
) -> Iterator[tuple[int, int, int, int]]:
    """The building, start, goal and number of edges of each."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    building = dataset.buildings[number]
    metres, before = csgraph.dijkstra(csr_array(building.edge_lengths), return_predecessors=True)
    edges, starts = np.zeros(metres.shape, np.int64), np.arange(len(metres))
    for goals in metres.argsort(axis=1).T[1:]:
        edges[starts, goals] = edges[starts, before[starts, goals].clip(min=0)] + 1
    for start, goal in np.argwhere((metres >= least_m) & (metres <= most_m) & (edges > 0)).tolist():
        if (building.viewpoints[start], building.viewpoints[goal]) not in used:
            yield number, start, goal, edges.item(start, goal)
