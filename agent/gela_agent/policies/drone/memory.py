"""What GELA keeps of a flight. Its size is fixed, so a step costs the same at any age.

It is made of the drone's own actions and frames, and of no weights, so a whole flight is replayed at once.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from gela_envs.aerial.actions import ACTIONS, DOWN, FORWARD, TURN_LEFT, TURN_RIGHT, UP

HEADINGS = 24
CORNER_TURNS, LEG_MOVES = 3, 4  # a turn of 45° after 20 m ends a leg


class Odometry(NamedTuple):
    """Dead reckoning, from the actions alone."""

    climbs: np.ndarray  # net, since the start
    turns: np.ndarray  # net to the right since the last forward move, modulo a circle
    moves: np.ndarray  # forward, on this leg
    legs: np.ndarray  # corners turned, counting one that is under way


class Log(NamedTuple):
    counters: np.ndarray  # those of `Odometry`, with completed corners only
    bank: np.ndarray  # (recent steps + pools, actions + glance) the latest steps, newest first, then running means

    @classmethod
    def empty(cls, tokens: int, glance_width: int) -> "Log":
        return cls(np.zeros(len(Odometry._fields), np.int64), np.zeros((tokens, ACTIONS + glance_width), np.float32))


@njit(cache=True, nogil=True)
def advance(
    log: Log, actions: np.ndarray, glances: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Log]:
    """Go through states, each reached by an action. Returns each one's odometry and history, and the log after them.

    A pool forgets at the rate 1 / span.
    """
    climbs, turns, moves, legs = log.counters
    bank, recent = log.bank.copy(), len(log.bank) - len(spans)
    odometry, history = np.empty((len(actions), 4), np.int64), np.empty((len(actions), *bank.shape), np.float32)
    for t, action in enumerate(actions):
        climbs += int(action == UP) - int(action == DOWN)
        turns = (turns + int(action == TURN_RIGHT) - int(action == TURN_LEFT)) % HEADINGS
        cornering = int(min(turns, HEADINGS - turns) >= CORNER_TURNS and moves >= LEG_MOVES)
        if action == FORWARD:
            legs, moves, turns, cornering = legs + cornering, 1 if cornering else moves + 1, 0, 0
        odometry[t], history[t] = (climbs, turns, moves, legs + cornering), bank
        step = np.zeros(bank.shape[1], np.float32)
        step[action], step[ACTIONS:] = 1, glances[t]
        for token in range(recent):
            bank[token] = history[t, token - 1] if token else step
        for pool, span in enumerate(spans):
            bank[recent + pool] += (step - bank[recent + pool]) / np.float32(span)
    return odometry, history, Log(np.array([climbs, turns, moves, legs]), bank)
