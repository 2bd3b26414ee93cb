"""What GELA keeps of a flight, and the tokens that it makes of that. A step costs the same at any age.

The log is made of the drone's own actions and frames, and of no weights, so a whole flight is replayed at once.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numba.extending import register_jitable
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection, Projection, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.noise import drop
from gela_agent.policies.patches import FramePatches
from gela_envs.aerial.actions import ACTIONS, DOWN, FORWARD, TURN_LEFT, TURN_RIGHT, UP

HEADINGS = 24
CORNER_TURNS, LEG_MOVES = 3, 4  # a turn of 45° after 20 m ends a leg
PATCHES = slice(1 + ACTIONS, 1 + ACTIONS + CELLS)  # among a state's tokens, if it has any for them
_CLIMBS, _LEGS = range(-16, 48), range(32)  # beyond these, the nearest entry is used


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


class FlightEmbedding(nn.Module):
    """A state's tokens: the class token, the actions, any patches, then the history."""

    table_starts: Tensor

    def __init__(self, config: GelaConfig, frames: FramePatches) -> None:
        super().__init__()
        self.config = config
        self.has_patch_tokens = config.patch_tokens or not config.pointer
        self.history_tokens = config.recent_steps + len(config.pooled_steps)
        self.tokens = PATCHES.stop + self.history_tokens
        self.patches = FeatureProjection(config, sum(frames.eyes.widths))
        self.history = Projection(config, ACTIONS + frames.mean_width)
        self.places = nn.Parameter(torch.randn(self.tokens, config.hidden))
        *starts, rows = accumulate([0, ACTIONS, len(_CLIMBS), HEADINGS, len(_LEGS)])
        self.register_buffer("table_starts", torch.tensor(starts), persistent=False)
        self.counts = nn.Parameter(0.5 * torch.randn(rows, config.hidden))
        self.amounts = nn.Linear(2, config.hidden)
        self.norm = layer_norm(config)

    def motion(self, previous_actions: Tensor, odometry: Tensor) -> Tensor:
        """Returns (states, hidden): what the drone knows of its own moves. A pointer is not told of corners."""
        climbs, turns, moves, legs = odometry.unbind(dim=1)
        climb_rows = climbs.clamp(_CLIMBS[0], _CLIMBS[-1]) - _CLIMBS[0]
        leg_rows = legs.clamp(max=0 if self.config.pointer else _LEGS[-1])
        rows = torch.stack([previous_actions, climb_rows, turns, leg_rows], dim=1)
        amounts = torch.stack([climbs / 8, moves.double().log1p().float()], dim=1)
        return nn.functional.embedding(rows + self.table_starts, self.counts).sum(dim=1) + self.amounts(amounts)

    def forward(self, patches: Tensor, history: np.ndarray | Tensor, context: Tensor) -> Tokens:
        """`context` is (states, hidden), and is added to every token."""
        parts = [patches.new_zeros(len(patches), 1 + ACTIONS, self.config.hidden)]
        if self.has_patch_tokens:
            parts.append(self.patches(patches))
            places: Tensor = self.places
        else:
            places = torch.cat([self.places[: PATCHES.start], self.places[PATCHES.stop :]])
        x = torch.cat([*parts, self.history(history)], dim=1) + places + context[:, None]
        packed = drop(self.norm(x), self.config.dropout, self.training).flatten(0, 1)
        return Tokens(packed, Packing(np.full(len(patches), len(places)), patches.device))
