"""Teachers that answer from any state, as DAgger needs.

Each returns an action: 0 for STOP, or k for the k-th of the current node's `neighbours`, which lie
`lengths` metres away.
"""

import numpy as np
from numba import njit

from gela_envs.indoor.metrics import nearest
from gela_envs.world import STOP


@njit(cache=True)
def toward(d: np.ndarray, node: int, neighbours: np.ndarray, lengths: np.ndarray, goals: np.ndarray) -> int:
    """The first move of the shortest way to the nearest goal; STOP on a goal."""
    action, shortest = STOP, np.inf
    if nearest(d, node, goals) > 0:
        for index, neighbour in enumerate(neighbours):
            way = lengths[index] + nearest(d, neighbour, goals)
            if way < shortest:
                action, shortest = index + 1, way
    return action


@njit(cache=True)
def along(d: np.ndarray, path: np.ndarray, neighbours: np.ndarray, lengths: np.ndarray, reference: np.ndarray) -> int:
    """Follow the reference path, detours and loops included. Off it, rejoin the nearest part still ahead."""
    reached = progress(path, reference)
    ahead = reference[min(reached + 1, len(reference) - 1) :]
    if path[-1] == reference[reached]:
        for index, neighbour in enumerate(neighbours):
            if neighbour == ahead[0]:
                return index + 1
    return toward(d, path[-1], neighbours, lengths, ahead)


@njit(cache=True)
def progress(path: np.ndarray, reference: np.ndarray) -> int:
    """How far along the reference a path has come. It never falls, and a short cut moves it forward."""
    reached = 0
    for node in path[1:]:
        for later in range(reached + 1, len(reference)):
            if reference[later] == node:
                reached = later
                break
    return reached
