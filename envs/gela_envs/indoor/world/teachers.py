"""Teachers that answer from any state, as DAgger needs.

Each returns an action: 0 for STOP, or k for the k-th of the current node's `neighbours`, which lie
`lengths` metres away.
"""

import numpy as np
from numba import njit

from gela_envs.contracts.world import STOP
from gela_envs.indoor.world.metrics import nearest


@njit(cache=True)
def toward(d: np.ndarray, node: int, neighbours: np.ndarray, lengths: np.ndarray, goals: np.ndarray) -> int:
    """Returns the first move of the shortest way to the nearest goal, or STOP on a goal."""
    action, shortest = STOP, np.inf
    if nearest(d, node, goals) > 0:
        for index, neighbour in enumerate(neighbours):
            way = lengths[index] + nearest(d, neighbour, goals)
            if way < shortest:
                action, shortest = index + 1, way
    return action


@njit(cache=True)
def along(
    d: np.ndarray, node: int, neighbours: np.ndarray, lengths: np.ndarray, reference: np.ndarray, reached: int, end: int
) -> int:
    """Follow the reference path in order. Off it, rejoin the nearest part of the current leg that is still ahead.

    `reached` is how far along the reference the agent has come, and `end` is where that leg ends.
    """
    ahead = reference[min(reached + 1, end) : end + 1]
    if node == reference[reached]:
        for index, neighbour in enumerate(neighbours):
            if neighbour == ahead[0]:
                return index + 1
    return toward(d, node, neighbours, lengths, ahead)


@njit(cache=True)
def advanced(node: int, reference: np.ndarray, reached: int, end: int) -> int:
    """Returns `reached` after a move to a node. A short cut moves it on within the leg, but never past a loop."""
    for later in range(reached + 1, end + 1):
        if reference[later] == node:
            return later
    return reached


@njit(cache=True)
def leg_end(d: np.ndarray, reference: np.ndarray, reached: int) -> int:
    """Returns the farthest place on the reference that every move from `reached` on gets nearer to."""
    for end in range(len(reference) - 1, reached, -1):
        place = reached
        while place < end and d[reference[place + 1], reference[end]] < d[reference[place], reference[end]]:
            place += 1
        if place == end:
            return end
    return reached
