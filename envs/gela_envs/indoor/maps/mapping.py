"""The compiled loops that keep a batch of agents' maps, and show them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gela_envs.indoor.data.dataset import Episodes
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.maps.routes import Routes, visit
from gela_envs.indoor.world import teachers
from gela_envs.indoor.world.walking import Walkers, building_distances, ragged_row

UNSEEN = -1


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
