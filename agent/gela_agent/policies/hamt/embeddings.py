"""Indoor observations and history as tokens."""

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Block, FeatureProjection, Projection, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens, take
from gela_agent.devices import on_device
from gela_agent.noise import drop
from gela_agent.policies.hamt.observations import STOP_TOKEN, Observations, TokenLayout, remembered_views
from gela_envs.contracts.world import STOP
from gela_envs.indoor.data.views import COLUMNS, VIEWS


def _look_up(table: nn.Embedding, rows: np.ndarray) -> Tensor:
    return table(on_device(rows, table.weight.device))


class ObservationEmbedding(nn.Module):
    def __init__(self, config: GelaConfig, feature_width: int) -> None:
        super().__init__()
        self.config = config
        self.image = FeatureProjection(config, feature_width) if feature_width else None
        self.angle = Projection(config, 4)
        self.kinds = nn.Embedding(3, config.hidden)
        self.norm = layer_norm(config)
        if config.extra_cues:
            self.cues = Projection(config, 2)
            self.steps = nn.Embedding(config.history_steps + 1, config.hidden)

    def forward(self, observed: Observations, layout: TokenLayout, steps: np.ndarray, token_type: Tensor) -> Tensor:
        """Returns one token for each entry of `layout`. `steps` is the number of decisions before each state."""
        states, actions, views, kinds = layout
        angles = observed.action_angles(states, actions)
        plain_views = (actions == STOP) & (kinds != STOP_TOKEN)
        if plain_views.any():
            angles = np.where(plain_views[:, None], observed.view_angles(states, views), angles)
        x = self.angle(angles) + _look_up(self.kinds, kinds) + token_type
        if self.image:
            is_stop = kinds == STOP_TOKEN
            if self.config.extra_cues:
                images = observed.images_or_means(states, views, whole=is_stop)
            else:
                images = observed.images(states, views)
                images.index_fill_(0, on_device(np.flatnonzero(is_stop), images.device), 0)
            x = x + self.image(images)
        if self.config.extra_cues:
            x = x + self.cues(observed.cues(states, actions)) + _look_up(self.steps, steps[states])
        return drop(self.norm(x), self.config.dropout, self.training)


class PanoramaSummary(nn.Module):
    """The mean of the 36 views after they have attended to each other."""

    def __init__(self, config: GelaConfig, feature_width: int) -> None:
        super().__init__()
        self.dropout = config.dropout  # before the blocks; pre-training has none
        self.image = FeatureProjection(config, feature_width) if feature_width else None
        self.angle = Projection(config, 4) if config.panorama_layers else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.panorama_layers))

    def forward(self, observed: Observations, states: np.ndarray) -> Tensor | float:
        if self.angle is None:
            return self.image(observed.mean_images(states)) if self.image else 0.0
        if self.training or observed.no_images is not None or "panorama_row" not in observed.observation:
            return self._summaries(observed, states)
        # Without dropout it depends only on the panorama and the heading, which a path's instructions often share.
        seen = observed.observation
        keys = seen["panorama_row"][states] * COLUMNS + seen["view_index"][states] % COLUMNS
        _, firsts, twins = np.unique(keys, return_index=True, return_inverse=True)
        return take(self._summaries(observed, states[firsts]), twins)

    def _summaries(self, observed: Observations, states: np.ndarray) -> Tensor:
        assert self.angle is not None
        every_view = states.repeat(VIEWS), np.tile(np.arange(VIEWS), len(states))
        x = self.angle(observed.view_angles(*every_view))
        if self.image:
            x = x + self.image(observed.images(*every_view))
        views = Tokens(drop(x, self.dropout, self.training), Packing(np.full(len(states), VIEWS), x.device))
        for block in self.blocks:
            views = block(views)
        return views.padded().mean(dim=1)


class HistoryEmbedding(nn.Module):
    """A token for each past decision. It depends on no other token, so any number can be made at once."""

    def __init__(self, config: GelaConfig, feature_width: int) -> None:
        super().__init__()
        self.config = config
        self.cls = nn.Parameter(torch.zeros(1, config.hidden))
        self.token_type = nn.Embedding(1, config.hidden)
        self.image = FeatureProjection(config, feature_width) if feature_width else None
        self.angle = Projection(config, 4)
        self.steps = nn.Embedding(config.history_steps, config.hidden)
        self.panorama = PanoramaSummary(config, feature_width)
        self.norm = layer_norm(config)
        self.requires_grad_(not config.freeze_history)

    def class_token(self) -> Tensor:
        return self._finish(self.cls)

    def forward(self, observed: Observations, states: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> Tensor:
        """Returns the tokens for having taken `actions` in `states`, at decisions `steps` of their episodes."""
        return self.placed(self.content(observed, states, actions), steps)

    def content(self, observed: Observations, states: np.ndarray, actions: np.ndarray) -> Tensor:
        if not len(states):
            return self.cls[:0]
        x = self.angle(observed.action_angles(states, actions))
        if self.image:
            views = remembered_views(observed.observation, states, actions, self.config.extra_cues)
            x = x + self.image(observed.images(states, views))
        return x + self.panorama(observed, states)

    def placed(self, content: Tensor, steps: np.ndarray) -> Tensor:
        return self._finish(content + _look_up(self.steps, steps))

    def _finish(self, x: Tensor) -> Tensor:
        return drop(self.norm(x + self.token_type.weight), self.config.dropout, self.training)
