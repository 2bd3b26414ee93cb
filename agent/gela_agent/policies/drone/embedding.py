"""A drone's state as tokens."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection, Projection, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.noise import drop
from gela_agent.policies.drone.memory import HEADINGS
from gela_agent.policies.patches import FramePatches
from gela_envs.aerial.actions import ACTIONS

PATCHES = slice(1 + ACTIONS, 1 + ACTIONS + CELLS)  # among a state's tokens, if it has any for them
_CLIMBS, _LEGS = range(-16, 48), range(32)  # beyond these, the nearest entry is used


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
