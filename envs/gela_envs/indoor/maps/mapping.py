"""The compiled loops that keep a batch of agents' maps, show them, and teach on them.

A map numbers its nodes in the order that they were first seen, so the start is 0. Its routes are the shortest over
known edges that pass only through visited nodes, as in DUET.
"""

from typing import Literal, NamedTuple

import numpy as np
from numba import njit

from gela_envs.indoor.data.dataset import Episodes
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.world import teachers
from gela_envs.indoor.world.metrics import nearest
from gela_envs.indoor.world.walking import FOLLOW_REFERENCE, Walkers, building_distances, ragged_row
from gela_envs.warping import extend_alignment

UNSEEN = -1
# Off the reference, the teacher names the node on the shortest way to the goal (DUET), or with the best nDTW (SRDF).
Recovery = Literal["goal", "ndtw"]
_NEARER = 1e-6  # of equally good nodes, such as those along one shortest way, it takes the nearest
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


class Maps(NamedTuple):
    """The state of every slot. A *place* is a viewpoint's number in its building, and a *node* its number on a map."""

    known: np.ndarray  # how many nodes it has
    here: np.ndarray  # a node
    decisions: np.ndarray
    reached: np.ndarray  # how far along its reference it has come
    places: np.ndarray  # (slots, nodes)
    steps: np.ndarray  # (slots, nodes) 1 + the decision that was first made there; 0 on the frontier
    nodes: np.ndarray  # (slots, places) or UNSEEN
    routes: Routes  # (slots, nodes, nodes)

    @classmethod
    def empty(cls, slots: int, nodes: int, places: int) -> "Maps":
        nodes = min(nodes, places)
        known, here, decisions, reached = np.zeros((4, slots), np.int64)
        by_node, steps, by_place = (np.zeros((slots, size), np.int16) for size in (nodes, nodes, places))
        return cls(known, here, decisions, reached, by_node, steps, by_place, Routes.empty(slots, nodes, nodes))


class MapView(NamedTuple):
    """What agents see of their maps. `MapMoves` says what each is."""

    candidate_node: np.ndarray
    node_position: np.ndarray
    node_distance: np.ndarray
    node_step: np.ndarray

    @classmethod
    def empty(cls, agents: int, moves: int, nodes: int) -> "MapView":
        return cls(
            np.zeros((agents, moves), np.int32),
            np.zeros((agents, nodes, 3), np.float32),
            np.zeros((agents, nodes), np.float32),
            np.zeros((agents, nodes), np.int32),
        )


@njit(cache=True)
def arrive(graph: Graph, episodes: Episodes, walkers: Walkers, maps: Maps, slots: np.ndarray) -> None:
    """Put the viewpoint where each agent stands on its map. An agent that has made no decision begins a new one."""
    for slot in slots:
        row, episode = walkers.rows[slot], walkers.episodes[slot]
        place, nodes = row - graph.first_row[episodes.buildings[episode]], maps.nodes[slot]
        if not maps.decisions[slot]:
            nodes[:], maps.steps[slot] = UNSEEN, 0
            nodes[place], maps.places[slot, 0], maps.known[slot], maps.reached[slot] = 0, place, 0, 0
        node = maps.here[slot] = nodes[place]
        if maps.steps[slot, node]:
            continue
        neighbours, count = graph.neighbours[row, : graph.degrees[row]], max(maps.known[slot], 1)
        for neighbour in neighbours:
            if nodes[neighbour] == UNSEEN:
                nodes[neighbour], maps.places[slot, count] = count, neighbour
                count += 1
        own = Routes(maps.routes.metres[slot], maps.routes.edges[slot], maps.routes.onward[slot])
        maps.known[slot] = visit(own, maps.known[slot], node, nodes[neighbours], graph.lengths[row])
        reference, reached = ragged_row(episodes.references, episode), maps.reached[slot]
        leg_end = teachers.leg_end(building_distances(graph, episodes.buildings[episode]), reference, reached)
        end = min(max(leg_end, next_unvisited(maps, slot, reference)), len(reference) - 1)
        maps.reached[slot] = teachers.advanced(place, reference, reached, end)
        maps.steps[slot, node] = 1 + maps.decisions[slot]


@njit(cache=True)
def look(graph: Graph, walkers: Walkers, maps: Maps, slots: np.ndarray, view: MapView, far: np.ndarray) -> None:
    """Fill an empty `view`, and mark in `far` (agents, nodes) those that only a route of several edges leads to."""
    for index, slot in enumerate(slots):
        row, here = walkers.rows[slot], maps.here[slot]
        first_row = row - maps.places[slot, here]
        origin = first_row + maps.places[slot, 0]
        for node in range(maps.known[slot]):
            its_row = first_row + maps.places[slot, node]
            for axis in range(3):
                view.node_position[index, node, axis] = graph.positions[its_row, axis] - graph.positions[origin, axis]
            view.node_distance[index, node] = maps.routes.metres[slot, here, node]
            view.node_step[index, node], far[index, node] = maps.steps[slot, node], node != here
        for column in range(graph.degrees[row]):
            node = view.candidate_node[index, column + 1] = maps.nodes[slot, graph.neighbours[row, column]]
            far[index, node] = 0


@njit(cache=True)
def moves_toward(graph: Graph, walkers: Walkers, maps: Maps, slots: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """Returns the first move of each agent's route to a node, as the inner world numbers it, or STOP if there."""
    actions = np.zeros(len(slots), np.int64)
    for index, slot in enumerate(slots):
        row = walkers.rows[slot]
        here = maps.nodes[slot, walkers.paths[slot, walkers.visits[slot] - 1]]
        place = maps.places[slot, maps.routes.onward[slot, here, aims[index]]]
        for column in range(graph.degrees[row]):
            if graph.neighbours[row, column] == place:
                actions[index] = column + 1
    return actions


@njit(cache=True)
def next_unvisited(maps: Maps, slot: int, reference: np.ndarray) -> int:
    """Returns the place on the reference of its first unvisited viewpoint ahead, or its length if there is none."""
    for later in range(maps.reached[slot] + 1, len(reference)):
        node = maps.nodes[slot, reference[later]]
        if node == UNSEEN or not maps.steps[slot, node]:
            return later
    return len(reference)


@njit(cache=True)
def demonstrate(
    graph: Graph, episodes: Episodes, walkers: Walkers, maps: Maps, slots: np.ndarray, by_ndtw: bool
) -> np.ndarray:
    """Returns the teacher's node for each agent: one on the frontier, or a visited goal. Its own node means STOP."""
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
