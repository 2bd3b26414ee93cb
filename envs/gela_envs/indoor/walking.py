"""Agents on graphs: the compiled loops that move, observe, teach and score a batch of them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gela_envs.indoor import metrics, rewards, teachers
from gela_envs.indoor.dataset import Episodes
from gela_envs.indoor.graph import Graph
from gela_envs.indoor.views import VIEW_HEADINGS
from gela_envs.ragged import Ragged
from gela_envs.world import STOP

# Values of `Walkers.targets` other than these two are a node, to which the teacher takes the shortest way.
FOLLOW_REFERENCE = -1
NEAREST_GOAL = -2


class Walkers(NamedTuple):
    """The state of every slot."""

    episodes: np.ndarray
    targets: np.ndarray  # what the teacher aims for
    paths: np.ndarray  # (slots, longest path) nodes
    views: np.ndarray  # (slots, longest path) the view faced on reaching each of them
    visits: np.ndarray  # how much of `paths` is in use
    decisions: np.ndarray
    previous_actions: np.ndarray

    @classmethod
    def empty(cls, slots: int, max_steps: int) -> "Walkers":
        shapes = {"paths": (slots, max_steps + 1), "views": (slots, max_steps + 1)}
        return cls(*(np.zeros(shapes.get(name, slots), np.int32) for name in cls._fields))


class Sight(NamedTuple):
    """What agents see. Column k is action k, so column 0 (STOP) is zero in all but the mask."""

    action_mask: np.ndarray
    candidate_view: np.ndarray
    candidate_heading: np.ndarray
    candidate_elevation: np.ndarray
    candidate_distance: np.ndarray
    candidate_visited: np.ndarray

    @classmethod
    def empty(cls, agents: int, actions: int) -> "Sight":
        dtypes = (np.int8, np.int8, np.float32, np.float32, np.float32, np.int8)
        return cls(*(np.zeros((agents, actions), dtype) for dtype in dtypes))


@njit(cache=True)
def start(episodes: Episodes, walkers: Walkers, slots: np.ndarray, numbers: np.ndarray) -> None:
    for index, slot in enumerate(slots):
        episode = numbers[index]
        walkers.episodes[slot] = episode
        walkers.paths[slot, 0] = _row(episodes.references, episode)[0]
        walkers.views[slot, 0] = episodes.start_views[episode]
        walkers.visits[slot] = 1
        walkers.decisions[slot] = 0
        walkers.previous_actions[slot] = STOP


@njit(cache=True)
def locate(graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's row in the graph's tables, and the view that it faces."""
    rows, views = np.empty(len(slots), np.int64), np.empty(len(slots), np.int64)
    for index, slot in enumerate(slots):
        last = walkers.visits[slot] - 1
        rows[index] = graph.first_row[episodes.buildings[walkers.episodes[slot]]] + walkers.paths[slot, last]
        views[index] = walkers.views[slot, last]
    return rows, views


@njit(cache=True)
def move(graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Take the actions, and tell who moved. A masked action costs a decision and changes nothing else."""
    rows, _ = locate(graph, episodes, walkers, slots)
    moved = np.zeros(len(slots), np.bool_)
    for index, slot in enumerate(slots):
        row, action, visits = rows[index], actions[index], walkers.visits[slot]
        walkers.decisions[slot] += 1
        walkers.previous_actions[slot] = action
        if 1 <= action <= graph.degrees[row] and visits < walkers.paths.shape[1]:
            walkers.paths[slot, visits] = graph.neighbours[row, action - 1]
            walkers.views[slot, visits] = graph.views[row, action - 1]
            walkers.visits[slot] += 1
            moved[index] = True
    return moved


@njit(cache=True)
def reward(
    graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray, moved: np.ndarray, dialog: bool
) -> np.ndarray:
    """The reward for the action just taken."""
    earned = np.empty(len(slots))
    for index, slot in enumerate(slots):
        episode, stopped = walkers.episodes[slot], walkers.previous_actions[slot] == STOP
        d, path = _distances(graph, episodes.buildings[episode]), walkers.paths[slot, : walkers.visits[slot]]
        if dialog:
            earned[index] = rewards.cvdn_reward(d, path, _row(episodes.goals, episode), stopped, moved[index])
        else:
            earned[index] = rewards.r2r_reward(d, path, _row(episodes.references, episode), stopped, moved[index])
    return earned


@njit(cache=True)
def look(graph: Graph, walkers: Walkers, slots: np.ndarray, rows: np.ndarray, views: np.ndarray, sight: Sight) -> None:
    """Fill an empty `sight` for agents that `locate` placed at `rows` and `views`."""
    for index, slot in enumerate(slots):
        row = rows[index]
        sight.action_mask[index, STOP] = 1
        for column in range(graph.degrees[row]):
            cell = (index, column + 1)
            turn = graph.headings[row, column] - VIEW_HEADINGS[views[index]]
            sight.action_mask[cell] = 1
            sight.candidate_view[cell] = graph.views[row, column]
            sight.candidate_heading[cell] = (turn + np.pi) % (2 * np.pi) - np.pi
            sight.candidate_elevation[cell] = graph.elevations[row, column]
            sight.candidate_distance[cell] = graph.lengths[row, column]
            for visit in range(walkers.visits[slot]):
                if walkers.paths[slot, visit] == graph.neighbours[row, column]:
                    sight.candidate_visited[cell] = 1


@njit(cache=True)
def teach(graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray) -> np.ndarray:
    rows, _ = locate(graph, episodes, walkers, slots)
    actions = np.empty(len(slots), np.int64)
    for index, slot in enumerate(slots):
        episode, row = walkers.episodes[slot], rows[index]
        d, path = _distances(graph, episodes.buildings[episode]), walkers.paths[slot, : walkers.visits[slot]]
        neighbours, lengths = graph.neighbours[row, : graph.degrees[row]], graph.lengths[row]
        if walkers.targets[slot] == FOLLOW_REFERENCE:
            actions[index] = teachers.along(d, path, neighbours, lengths, _row(episodes.references, episode))
        elif walkers.targets[slot] == NEAREST_GOAL:
            actions[index] = teachers.toward(d, path[-1], neighbours, lengths, _row(episodes.goals, episode))
        else:
            actions[index] = teachers.toward(d, path[-1], neighbours, lengths, walkers.targets[slot : slot + 1])
    return actions


@njit(cache=True)
def score(graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray, dialog: bool) -> np.ndarray:
    """(metrics, slots), in the order of `R2R_METRICS` or `CVDN_METRICS`."""
    table = np.empty((len(metrics.CVDN_METRICS) if dialog else len(metrics.R2R_METRICS), len(slots)))
    for index, slot in enumerate(slots):
        episode = walkers.episodes[slot]
        d, path = _distances(graph, episodes.buildings[episode]), walkers.paths[slot, : walkers.visits[slot]]
        reference = _row(episodes.references, episode)
        if dialog:
            scores = metrics.cvdn_scores(d, path, reference, _row(episodes.goals, episode))
        else:
            scores = metrics.r2r_scores(d, path, reference)
        for metric, value in enumerate(scores):
            table[metric, index] = value
    return table


@njit(cache=True, inline="always")
def _distances(graph: Graph, building: int) -> np.ndarray:
    nodes = graph.first_row[building + 1] - graph.first_row[building]
    return graph.distances[graph.first_distance[building] : graph.first_distance[building + 1]].reshape(nodes, nodes)


@njit(cache=True, inline="always")
def _row(rows: Ragged, index: int) -> np.ndarray:
    return rows.values[rows.starts[index] : rows.starts[index + 1]]
