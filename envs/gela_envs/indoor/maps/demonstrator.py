"""The teacher on a map. It names a frontier node, or else the goal if that has been visited."""

from typing import Literal

import numpy as np
from numba import njit

from gela_envs.indoor.data.dataset import Episodes
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.maps.mapping import Maps, next_unvisited
from gela_envs.indoor.world import teachers
from gela_envs.indoor.world.metrics import nearest
from gela_envs.indoor.world.walking import FOLLOW_REFERENCE, Walkers, building_distances, ragged_row
from gela_envs.warping import extend_alignment

# Off the reference path, it names the node on the shortest way to the goal (DUET's), or with the best nDTW (SRDF's).
Recovery = Literal["goal", "ndtw"]
_NEARER = 1e-6  # of equally good nodes, such as those along one shortest way, it takes the nearest


@njit(cache=True)
def demonstrate(
    graph: Graph, episodes: Episodes, walkers: Walkers, maps: Maps, slots: np.ndarray, by_ndtw: bool
) -> np.ndarray:
    """Returns the node that each agent should go to. The one that it is at means to stop."""
    aims = np.zeros(len(slots), np.int64)
    for index, slot in enumerate(slots):
        episode, place = walkers.episodes[slot], maps.places[slot, maps.here[slot]]
        d, reference = building_distances(graph, episodes.buildings[episode]), ragged_row(episodes.references, episode)
        target, ahead = walkers.targets[slot : slot + 1], next_unvisited(maps, slot, reference)
        goals = target if target[0] >= 0 else ragged_row(episodes.goals, episode)
        following = target[0] == FOLLOW_REFERENCE
        if following and place == reference[maps.reached[slot]]:
            aims[index] = maps.nodes[slot, reference[min(ahead, len(reference) - 1)]]
        elif not (following and by_ndtw):
            aims[index] = _toward_goal(d, maps, slot, goals)
        elif ahead == len(reference):
            aims[index] = maps.nodes[slot, reference[-1]]
        else:
            aims[index] = _by_ndtw(graph, d, walkers, maps, slot, reference)
    return aims


@njit(cache=True)
def _toward_goal(d: np.ndarray, maps: Maps, slot: int, goals: np.ndarray) -> int:
    place, best, least = maps.places[slot, maps.here[slot]], maps.here[slot], np.inf
    for node in range(maps.known[slot]):
        other = maps.places[slot, node]
        left = nearest(d, other, goals)
        way = (1 + _NEARER) * d[place, other] + left
        if way < least and (maps.steps[slot, node] == 0 or left == 0):
            best, least = node, way
    return best


@njit(cache=True)
def _by_ndtw(graph: Graph, d: np.ndarray, walkers: Walkers, maps: Maps, slot: int, reference: np.ndarray) -> int:
    """Returns the frontier node with the best nDTW, if the walk went on to it by the true shortest way."""
    start, best, least = maps.places[slot, maps.here[slot]], maps.here[slot], np.inf
    first_row = walkers.rows[slot] - start
    for node in np.flatnonzero(maps.steps[slot, : maps.known[slot]] == 0):
        costs, place, cost = walkers.alignments[slot].copy(), start, np.inf
        while place != maps.places[slot, node]:
            row = first_row + place
            neighbours = graph.neighbours[row, : graph.degrees[row]]
            move = teachers.toward(d, place, neighbours, graph.lengths[row], maps.places[slot, node : node + 1])
            place = neighbours[move - 1]
            cost = extend_alignment(costs, d[place], reference)
        if cost < least:
            best, least = node, cost
    return best
