"""map2seq's scores, for a flight whose every position counts as the street graph's nearest node."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from gela_core.reading import read_json
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.map2seq.files import ROUTES_FILE
from gela_envs.aerial.streets.graph import StreetGraph
from gela_envs.aerial.world.metrics import FlightJudge, Point
from gela_envs.scoring.scores import Metric
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.maps.variants import VARIANTS

STREET_METRICS = (
    Metric(
        "tc", meaning="Task completion: the share of flights that stopped at the goal's node, or one linked with it."
    ),
    Metric("spd", "number", higher_is_better=False, meaning="Links from the last node to the goal. Less is better."),
    Metric("sed", meaning="TC weighted by how few edits turn the flight's nodes into the route's."),
)


class StreetJudge(FlightJudge):
    names = (*(metric.name for metric in STREET_METRICS), *FlightJudge.names)
    success = "tc"

    def __init__(self, dataset: AerialDataset, scene: Path) -> None:
        super().__init__(dataset)
        self._scene = scene

    def scores(self, episode: int, visited: Sequence[Point], may_succeed: bool) -> dict[str, float]:
        graph = _graph(self._scene, variant=self.dataset.scenes.item(episode) % len(VARIANTS))
        points = np.array(visited)[:, :2]
        nodes = [node for node, _ in groupby(graph.nearest(points).tolist())]
        route = self._routes[self.dataset.trajectory_ids[episode]]
        return street_scores(graph, nodes, route, may_succeed) | super().scores(episode, visited, may_succeed)

    @cached_property
    def _routes(self) -> dict[str, list[int]]:
        return read_json(self.dataset.folder / ROUTES_FILE, dict[str, list[int]], "a list of routes")


def street_scores(graph: StreetGraph, nodes: list[int], route: list[int], may_succeed: bool) -> dict[str, float]:
    """Scores a list of nodes. If no street joins its last with the goal, SPD counts from the nearest that one does."""
    links = graph.links_to(route[-1], nodes[-1])
    completed = float(may_succeed and nodes[-1] in (route[-1], *graph.neighbours(route[-1])))
    likeness = 1 - edit_distance(nodes, route) / max(len(nodes), len(route)) if completed else 0.0
    return {"tc": completed, "spd": links, "sed": likeness}


def edit_distance(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns Levenshtein's distance."""
    costs = list(range(len(second) + 1))
    for row, one in enumerate(first, start=1):
        earlier, costs = costs, [row]
        for column, other in enumerate(second):
            costs.append(min(earlier[column] + (one != other), earlier[column + 1] + 1, costs[column] + 1))
    return costs[-1]


@lru_cache(maxsize=2 * len(VARIANTS))
def _graph(scene: Path, variant: int) -> StreetGraph:
    """The folder is the cache's, so its name tells its content."""
    return StreetGraph(open_scene(scene, variant).streets)
