"""Agents on graphs: the compiled loops that move, observe, teach and score a batch of them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gela_envs.contracts.world import STOP, Ending
from gela_envs.indoor.data.dataset import Episodes
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.data.views import VIEW_HEADINGS
from gela_envs.indoor.world import metrics, rewards, teachers
from gela_envs.splits.ragged import Ragged
from gela_envs.warping import begin_alignment, extend_alignment

# Values of `Walkers.targets` other than these two are a node, to which the teacher takes the shortest way.
FOLLOW_REFERENCE = -1
NEAREST_GOAL = -2

# For loops that allocate nothing. Counting references to the slices that they take would be most of their time.
in_place = njit(cache=True, _nrt=False)  # type: ignore[call-overload]


class Walkers(NamedTuple):
    """The state of every slot."""

    episodes: np.ndarray
    targets: np.ndarray  # what the teacher aims for
    labels: np.ndarray  # and its action here
    reached: np.ndarray  # how far along its reference it has come
    leg_ends: np.ndarray  # and where on the reference that leg ends
    rows: np.ndarray  # where it is, in the graph's tables
    facing: np.ndarray  # a view
    paths: np.ndarray  # (slots, longest path) nodes
    views: np.ndarray  # (slots, longest path) the view faced on reaching each of them
    visits: np.ndarray  # how much of `paths` is in use
    decisions: np.ndarray
    previous_actions: np.ndarray
    alignments: np.ndarray  # (slots, longest reference + 1) of the path with its reference

    @classmethod
    def empty(cls, slots: int, max_steps: int, longest_reference: int) -> "Walkers":
        shapes = {"paths": (slots, max_steps + 1), "views": (slots, max_steps + 1)}
        wide = dict.fromkeys(("episodes", "labels", "rows"), np.int64)  # numpy is slow to index with any other
        counts = {name: np.zeros(shapes.get(name, slots), wide.get(name, np.int32)) for name in cls._fields[:-1]}
        return cls(**counts, alignments=np.zeros((slots, longest_reference + 1)))


OBSERVED = (
    "action_mask",  # Column k is action k, so column 0 (STOP) is zero in the five that follow.
    "candidate_view",
    "candidate_heading",
    "candidate_elevation",
    "candidate_distance",
    "candidate_visited",
    "instruction",
    "view_index",
    "previous_action",
)


@in_place
def start(graph: Graph, episodes: Episodes, walkers: Walkers, slots: np.ndarray, numbers: np.ndarray) -> None:
    for index, slot in enumerate(slots):
        episode = numbers[index]
        if not 0 <= episode < len(episodes.buildings):  # nothing else in compiled code would notice
            raise IndexError("The split has no episode of that number.")
        walkers.episodes[slot], walkers.previous_actions[slot] = episode, STOP
        walkers.visits[slot] = walkers.decisions[slot] = walkers.reached[slot] = walkers.leg_ends[slot] = 0
        begin_alignment(walkers.alignments[slot])
        first_node = ragged_row(episodes.references, episode)[0]
        _arrive(graph, episodes, walkers, slot, first_node, episodes.start_views[episode])


@in_place
def move(
    graph: Graph,
    episodes: Episodes,
    walkers: Walkers,
    slots: np.ndarray,
    actions: np.ndarray,
    goal_sets: bool,
    as_hamt: bool,
    earned: np.ndarray,
    endings: np.ndarray,
) -> None:
    """Act, and note the rewards and endings. A masked action costs a decision and changes nothing else."""
    for index, slot in enumerate(slots):
        episode, row, action = walkers.episodes[slot], walkers.rows[slot], actions[index]
        reference = ragged_row(episodes.references, episode)
        old_cost = cost = walkers.alignments[slot, len(reference)]
        reached = walkers.reached[slot]
        aim = len(reference) - 1 if as_hamt else walkers.leg_ends[slot]
        walkers.decisions[slot] += 1
        walkers.previous_actions[slot] = action
        out_of_steps = walkers.decisions[slot] >= walkers.paths.shape[1] - 1
        endings[index] = Ending.STOPPED if action == STOP else Ending.OUT_OF_STEPS if out_of_steps else Ending.RUNNING
        moved = 1 <= action <= graph.degrees[row] and walkers.visits[slot] < walkers.paths.shape[1]
        if moved:
            node, view = graph.neighbours[row, action - 1], graph.views[row, action - 1]
            cost = _arrive(graph, episodes, walkers, slot, node, view)
        d = building_distances(graph, episodes.buildings[episode])
        path = walkers.paths[slot, : walkers.visits[slot]]
        if goal_sets:
            following = reached + 1 if moved else len(reference) - 1
            followed = walkers.reached[slot] == following and path[-1] == reference[following]
            goals = ragged_row(episodes.goals, episode)
            earned[index] = rewards.goal_set_reward(d, path, goals, action == STOP, moved, followed and not as_hamt)
        else:
            earned[index] = rewards.path_reward(d, path, reference, aim, action == STOP, moved, old_cost, cost)


@njit(cache=True)
def observe(graph: Graph, walkers: Walkers, instructions: np.ndarray, slots: np.ndarray, actions: int) -> tuple:
    """Returns the arrays that `OBSERVED` names."""
    agents, shape = len(slots), (len(slots), actions)
    mask, views, visited = np.zeros(shape, np.int8), np.zeros(shape, np.int8), np.zeros(shape, np.int8)
    turns, elevations, lengths = np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    words = np.empty((agents, instructions.shape[1]), np.int32)
    facing, previous = np.empty(agents, np.int32), np.empty(agents, np.int32)
    for index, slot in enumerate(slots):
        row = walkers.rows[slot]
        mask[index, STOP] = 1
        facing[index], previous[index] = walkers.facing[slot], walkers.previous_actions[slot]
        for place in range(words.shape[1]):
            words[index, place] = instructions[slot, place]
        for column in range(graph.degrees[row]):
            cell = index, column + 1
            turn = graph.headings[row, column] - VIEW_HEADINGS[facing[index]]
            mask[cell], views[cell] = 1, graph.views[row, column]
            turns[cell] = turn - 2 * np.pi * np.floor((turn + np.pi) / (2 * np.pi))
            elevations[cell], lengths[cell] = graph.elevations[row, column], graph.lengths[row, column]
            for visit in range(walkers.visits[slot]):
                if walkers.paths[slot, visit] == graph.neighbours[row, column]:
                    visited[cell] = 1
    return mask, views, turns, elevations, lengths, visited, words, facing, previous


@in_place
def score(
    graph: Graph,
    episodes: Episodes,
    walkers: Walkers,
    slots: np.ndarray,
    goal_sets: bool,
    wanted: np.ndarray,
    table: np.ndarray,
) -> None:
    """Fill a table (metrics, slots) with the `wanted` ones of `PATH_SCORES` or `GOAL_SET_SCORES`."""
    for index, slot in enumerate(slots):
        episode = walkers.episodes[slot]
        d = building_distances(graph, episodes.buildings[episode])
        path = walkers.paths[slot, : walkers.visits[slot]]
        reference = ragged_row(episodes.references, episode)
        cost = walkers.alignments[slot, len(reference)]
        if goal_sets:
            by_goals = metrics.goal_set_scores(d, path, reference, ragged_row(episodes.goals, episode), cost)
            for metric, column in enumerate(wanted):
                table[metric, index] = by_goals[column]
        else:
            by_path = metrics.path_scores(d, path, reference, cost)
            for metric, column in enumerate(wanted):
                table[metric, index] = by_path[column]


@njit(cache=True, inline="always")
def _arrive(graph: Graph, episodes: Episodes, walkers: Walkers, slot: int, node: int, view: int) -> float:
    """Notes the place and the teacher's action there, and returns the path's warping cost."""
    episode, visits = walkers.episodes[slot], walkers.visits[slot]
    building = episodes.buildings[episode]
    walkers.paths[slot, visits] = node
    walkers.views[slot, visits] = walkers.facing[slot] = view
    walkers.visits[slot] = visits + 1
    walkers.rows[slot] = graph.first_row[building] + node
    d, reference = building_distances(graph, building), ragged_row(episodes.references, episode)
    row, target = walkers.rows[slot], walkers.targets[slot : slot + 1]
    neighbours, lengths = graph.neighbours[row, : graph.degrees[row]], graph.lengths[row]
    reached = teachers.advanced(node, reference, walkers.reached[slot], walkers.leg_ends[slot])
    end = teachers.leg_end(d, reference, reached)
    walkers.reached[slot], walkers.leg_ends[slot] = reached, end
    if target[0] == FOLLOW_REFERENCE:
        walkers.labels[slot] = teachers.along(d, node, neighbours, lengths, reference, reached, end)
    elif target[0] == NEAREST_GOAL:
        walkers.labels[slot] = teachers.toward(d, node, neighbours, lengths, ragged_row(episodes.goals, episode))
    else:
        walkers.labels[slot] = teachers.toward(d, node, neighbours, lengths, target)
    return extend_alignment(walkers.alignments[slot], d[node], reference)


@njit(cache=True, inline="always")
def building_distances(graph: Graph, building: int) -> np.ndarray:
    nodes = graph.first_row[building + 1] - graph.first_row[building]
    return graph.distances[graph.first_distance[building] : graph.first_distance[building + 1]].reshape(nodes, nodes)


@njit(cache=True, inline="always")
def ragged_row(rows: Ragged, index: int) -> np.ndarray:
    return rows.values[rows.starts[index] : rows.starts[index + 1]]
