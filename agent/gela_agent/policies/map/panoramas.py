"""What the agent sees at a viewpoint, as tokens that have attended to each other."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Block, FeatureProjection, Projection, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import on_device
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_agent.policies.hamt.objects import object_images
from gela_agent.policies.hamt.observations import CANDIDATE, OTHER_VIEW, STOP_TOKEN, Observations, TokenLayout
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS
from gela_envs.indoor.objects.table import ObjectTable

Match = Callable[[Tensor, np.ndarray], Tensor]  # from images, and the state of each
Encoded = dict[bytes, Tensor]  # panoramas' tokens, by what was in sight
_IN_SIGHT = {"panorama_row", "view_index", "candidate_view", "candidate_heading", "candidate_elevation"}
_IN_SIGHT |= {"object_row", "object_view", "object_heading", "object_elevation", "object_size"}
_OBJECT = 2  # DUET's navigation type


class Panoramas(NamedTuple):
    """Each sequence is the place as a whole, the candidates, the objects, and then any other views."""

    tokens: Tokens
    moves: np.ndarray  # (states,) STOP and the candidates
    objects: np.ndarray  # (states,)

    @property
    def sights(self) -> Tensor:
        return self.tokens.leading(self.moves).values

    def leading_to(self, leads: np.ndarray) -> np.ndarray:
        """From a map token for each sight: the one that each token leads to, or −1 if it is no candidate."""
        every, starts = np.full(len(self.tokens.values), -1), self.tokens.packing.starts
        every[spans(starts, self.moves)], every[starts] = leads, -1
        return every


class PanoramaEncoder(nn.Module):
    """A place is the mean of its tokens. With `candidates_only` it is a token itself, of the mean of the 36 views."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config, self._own_features = config, bool(interface.object_width)
        self.image = FeatureProjection(config, interface.feature_width) if interface.feature_width else None
        apart = interface.object_width not in (0, interface.feature_width)
        self.object_image = FeatureProjection(config, interface.object_width) if apart else None
        self.place, self.kinds, self.norm = Projection(config, 7), nn.Embedding(3, config.hidden), layer_norm(config)
        self.blocks = nn.ModuleList(_pytorch_block(config) for _ in range(config.panorama_layers))
        self.final_norm = layer_norm(config) if config.panorama_layers else nn.Identity()

    def forward(
        self, observed: Observations, table: ObjectTable | None, token_type: Tensor, match: Match | None
    ) -> Panoramas:
        layout, offered = observed.layout(self.config.candidates_only), offered_objects(observed)
        if not self.config.candidates_only:
            layout = _without_stop(layout)
        x, owners = self._views(observed, layout, match), layout.states
        if len((cells := np.nonzero(offered))[0]):
            owners, ranks = np.r_[owners, cells[0]], np.r_[2 * (layout.kinds == OTHER_VIEW), 0 * cells[0] + 1]
            order = on_device(np.lexsort((ranks, owners)), x.device)
            x = torch.cat([x, self._objects(observed, cells, table, match)]).index_select(0, order)
        tokens = self._mixed(x + token_type, owners)
        counts = (mask.sum(axis=1, dtype=np.int64) for mask in (observed.move_mask, offered))
        return Panoramas(tokens if self.config.candidates_only else _led_by_means(tokens), *counts)

    def shared(
        self, observed: Observations, table: ObjectTable | None, token_type: Tensor, known: Encoded
    ) -> tuple[Panoramas, list[bytes]]:
        """Encodes only what `known` lacks, adds it there, and also returns each state's key.

        Without dropout or matching, a panorama depends only on what is in sight. A path's instructions share that.
        """
        masks = observed.move_mask, offered_objects(observed)
        sight = [*masks, *(rows for name, rows in observed.observation.items() if name in _IN_SIGHT)]
        keys = [row.tobytes() for row in np.hstack([rows.reshape(len(rows), rows[0].size) for rows in sight])]
        if new := {key: state for state, key in enumerate(keys) if key not in known}:
            fresh = self(observed.only(np.array(list(new.values()))), table, token_type, None)
            known.update(zip(new, fresh.tokens.sequences(), strict=True))
        found = [known[key] for key in keys]
        tokens = Tokens(torch.cat(found), Packing(np.array(list(map(len, found))), token_type.device))
        return Panoramas(tokens, *(mask.sum(axis=1, dtype=np.int64) for mask in masks)), keys

    def every_view(self, observed: Observations, token_type: Tensor, match: Match | None) -> Tokens:
        """Pre-training's: the place, and then the 36 views in order."""
        layout = _without_stop(observed.panoramic_layout())
        return _led_by_means(self._mixed(self._views(observed, layout, match) + token_type, layout.states))

    def _views(self, observed: Observations, layout: TokenLayout, match: Match | None) -> Tensor:
        states, actions, views, kinds = layout
        seen, cell, whole = observed.observation, (states, actions), kinds == STOP_TOKEN
        turns = VIEW_HEADINGS[views] - VIEW_HEADINGS[seen["view_index"][states]]
        headings = np.where(actions > 0, seen["candidate_heading"][cell], turns)
        elevations = np.where(actions > 0, seen["candidate_elevation"][cell], VIEW_ELEVATIONS[views])
        angles = self._angles(observed, states, headings, elevations) * ~whole[:, None]
        x = self._placed(angles, np.ones((len(states), 3), np.float32), (kinds == CANDIDATE).astype(np.int64))
        if not self.image:
            return x
        images = observed.images(states, views)
        if len(rows := np.flatnonzero(whole)):
            images.index_copy_(0, on_device(rows, images.device), observed.mean_images(states[rows]))
        return x + self.image(images) + (match(images, states) if match else 0)

    def _objects(
        self, observed: Observations, cells: tuple[np.ndarray, ...], table: ObjectTable | None, match: Match | None
    ) -> Tensor:
        seen, states = observed.observation, cells[0]
        angles = self._angles(observed, states, seen["object_heading"][cells], seen["object_elevation"][cells])
        width, height = seen["object_size"][cells].T
        x = self._placed(angles, np.column_stack([height, width, height * width]), 0 * states + _OBJECT)
        if not (image := self.object_image or self.image):
            return x
        images = object_images(observed, cells, table, self._own_features)
        return x + image(images) + (match(images, states) if match and not self._own_features else 0)

    def _angles(self, observed: Observations, states: np.ndarray, turns: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """DUET measures elevation from the agent's, so that a stair looks level from a stair."""
        own = 0 if self.config.extra_cues else VIEW_ELEVATIONS[observed.observation["view_index"][states]]
        return observed.angles(states, turns, rises - own)

    def _placed(self, angles: np.ndarray, sizes: np.ndarray, kinds: np.ndarray) -> Tensor:
        return self.place(np.hstack([angles, sizes])) + self.kinds(on_device(kinds, self.kinds.weight.device))

    def _mixed(self, x: Tensor, owners: np.ndarray) -> Tokens:
        tokens = Tokens(drop(self.norm(x), self.config.dropout, self.training), Packing(np.bincount(owners), x.device))
        for block in self.blocks:
            tokens = block(tokens)
        return tokens.holding(self.final_norm(tokens.values))


def offered_objects(observed: Observations) -> np.ndarray:
    """The part of `action_mask` that names objects."""
    seen = observed.observation
    return seen["action_mask"][:, seen["candidate_view"].shape[1] : -seen["node_step"].shape[1]]


def _without_stop(layout: TokenLayout) -> TokenLayout:
    return TokenLayout(*(column[layout.kinds != STOP_TOKEN] for column in layout))


def _led_by_means(tokens: Tokens) -> Tokens:
    values, packing = tokens
    means = packing.pad(values).sum(dim=1) / on_device(packing.lengths[:, None], values.device)
    rows = np.insert(len(means) + spans(packing.starts, packing.lengths), packing.starts, np.arange(len(means)))
    return Tokens.gather(torch.cat([means, values]), rows, packing.lengths + 1)


def _pytorch_block(config: GelaConfig) -> Block:
    """These layers are PyTorch's in DUET, and not BERT's."""
    block = Block(replace(config, pre_norm=True))
    block.attention.norm.eps = block.feed_forward.norm.eps = 1e-5
    block.feed_forward.inner_dropout = config.dropout
    return block
