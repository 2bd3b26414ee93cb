"""What GELA keeps of a flight. Its size is fixed, so a step costs the same at any age.

It is made of the drone's own actions and frames, and of no weights, so a whole flight is replayed at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from gela_envs.aerial.actions import ACTIONS, DOWN, FORWARD, TURN_LEFT, TURN_RIGHT, UP

HEADINGS = 24
CORNER_TURNS, LEG_MOVES = 3, 4  # a turn of 45° after 20 m ends a leg


class Log(NamedTuple):
    counters: np.ndarray  # (4,) those of `counted`
    bank: np.ndarray  # (recent steps + pools, actions + frame mean) the latest steps, newest first, then running means

    @classmethod
    def empty(cls, tokens: int, mean_width: int) -> "Log":
        return cls(np.zeros(4, np.int64), np.zeros((tokens, ACTIONS + mean_width), np.float32))


@register_jitable
def counted(counters: Any, action: Any) -> tuple[Any, Any]:
    """Returns the counters after an action, and that state's odometry. It has no branch, so tensors can be exported.

    Both are the net climbs, the net right turns since the last move forward, the moves on this leg, and the corners
    turned. Only the odometry counts a corner that is under way.
    """
    climbs, turns, moves, legs = counters
    forward = 1 * (action == FORWARD)
    climbs = climbs + 1 * (action == UP) - 1 * (action == DOWN)
    turns = (turns + 1 * (action == TURN_RIGHT) - 1 * (action == TURN_LEFT) + HEADINGS) % HEADINGS
    cornering = 1 * ((turns >= CORNER_TURNS) & (turns <= HEADINGS - CORNER_TURNS) & (moves >= LEG_MOVES))
    turned = forward * cornering
    turns = turns * (1 - forward)
    moves = moves * (1 - turned) + forward
    return (climbs, turns, moves, legs + turned), (climbs, turns, moves, legs + cornering)


@njit(cache=True, nogil=True)
def advance(
    log: Log, actions: np.ndarray, frame_means: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Log]:
    """Goes through states, each reached by an action. Returns each one's odometry and history, and the log after them.

    A pool forgets at the rate 1 / span.
    """
    counters = (log.counters[0], log.counters[1], log.counters[2], log.counters[3])
    bank = log.bank.copy()
    recent = len(bank) - len(spans)
    odometry = np.empty((len(actions), 4), np.int64)
    history = np.empty((len(actions), *bank.shape), np.float32)
    for t, action in enumerate(actions):
        counters, odometry[t] = counted(counters, action)
        history[t] = bank
        step = np.zeros(bank.shape[1], np.float32)
        step[action] = 1
        step[ACTIONS:] = frame_means[t]
        for token in range(recent):
            bank[token] = history[t, token - 1] if token else step
        for pool, span in enumerate(spans):
            bank[recent + pool] += (step - bank[recent + pool]) / np.float32(span)
    return odometry, history, Log(np.array(counters), bank)
