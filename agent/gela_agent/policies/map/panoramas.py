"""What the agent sees at a viewpoint, as tokens that have attended to each other."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Block, FeatureProjection, Projection, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens, spans, take
from gela_agent.devices import on_device
from gela_agent.grounding.word_alignment import WHOLE_PLACE, OfferedImages
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_agent.policies.hamt.objects import object_images
from gela_agent.policies.hamt.observations import CANDIDATE, OTHER_VIEW, STOP_TOKEN, Observations, TokenLayout
from gela_envs.contracts.world import STOP
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS

Match = Callable[[Tensor, np.ndarray], Tensor]  # from images, and the state of each
KnownPanoramas = dict[bytes, Tensor]  # panoramas' tokens, by what was in sight
_IN_SIGHT = {"panorama_row", "view_index", "candidate_view", "candidate_heading", "candidate_elevation"}
_IN_SIGHT |= {"object_row", "object_view", "object_heading", "object_elevation", "object_size"}
_OBJECT = 2  # DUET's navigation type


class Panoramas(NamedTuple):
    """Each sequence is the place as a whole, the candidates, the objects, and then any other views."""

    tokens: Tokens
    moves: np.ndarray  # (states,) STOP and the candidates
    objects: np.ndarray  # (states,)

    @property
    def move_tokens(self) -> Tensor:
        return self.tokens.leading(self.moves).values

    def only(self, states: np.ndarray) -> "Panoramas":
        return Panoramas(self.tokens.only(states), self.moves[states], self.objects[states])

    def leading_to(self, leads: np.ndarray) -> np.ndarray:
        """Returns the map token that each token leads to, or −1 if it is no candidate. `leads` has each move's."""
        every = np.full(len(self.tokens.values), -1)
        every[spans(self.tokens.packing.starts, self.moves)] = leads
        every[self.tokens.packing.starts] = -1
        return every


class PanoramaEncoder(nn.Module):
    """A place is the mean of its tokens. With `candidates_only` it is a token itself, of the mean of the 36 views."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self._own_features = bool(interface.object_width)
        self.image = FeatureProjection(config, interface.feature_width) if interface.feature_width else None
        apart = interface.object_width not in (0, interface.feature_width)
        self.object_image = FeatureProjection(config, interface.object_width) if apart else None
        self.place, self.kinds, self.norm = Projection(config, 7), nn.Embedding(3, config.hidden), layer_norm(config)
        self.blocks = nn.ModuleList(_pytorch_block(config) for _ in range(config.panorama_layers))
        self.final_norm = layer_norm(config) if config.panorama_layers else nn.Identity()

    def forward(
        self,
        observed: Observations,
        token_type: Tensor,
        match: Match | None = None,
        with_every_view: np.ndarray | None = None,
    ) -> Panoramas:
        """The states listed `with_every_view` keep the views that lead nowhere, whatever `candidates_only` says."""
        candidates_only = np.full(len(observed.handedness), self.config.candidates_only)
        if with_every_view is not None:
            candidates_only[with_every_view] = False
        layout = observed.layout(candidates_only)
        if not self.config.candidates_only:
            layout = TokenLayout(*(column[layout.kinds != STOP_TOKEN] for column in layout))
        x = self._views(observed, layout, match)
        owners = layout.states
        cells = np.nonzero(offered_objects(observed))
        if len(cells[0]):  # within a state: the moves, the objects, and then the other views
            owners = np.concatenate([owners, cells[0]])
            ranks = np.concatenate([2 * (layout.kinds == OTHER_VIEW), np.ones_like(cells[0])])
            x = take(torch.cat([x, self._objects(observed, cells, match)]), np.lexsort((ranks, owners)))
        tokens = self._mixed(x + token_type, owners)
        return _panoramas(tokens if self.config.candidates_only else _led_by_means(tokens), observed)

    def shared(
        self, observed: Observations, token_type: Tensor, known: KnownPanoramas
    ) -> tuple[Panoramas, list[bytes]]:
        """Encodes only what `known` lacks, adds it there, and also returns each state's key.

        Without dropout or matching, a panorama depends only on what is in sight. A path's instructions share that.
        """
        in_sight = [rows for name, rows in observed.observation.items() if name in _IN_SIGHT]
        in_sight += [observed.move_mask, offered_objects(observed)]
        keys = [row.tobytes() for row in np.hstack([rows.reshape(len(rows), rows[0].size) for rows in in_sight])]
        if new := {key: state for state, key in enumerate(keys) if key not in known}:
            fresh = self(observed.only(np.array(list(new.values()))), token_type)
            known.update(zip(new, fresh.tokens.sequences(), strict=True))
        return _panoramas(Tokens.of([known[key] for key in keys]), observed), keys

    def _views(self, observed: Observations, layout: TokenLayout, match: Match | None) -> Tensor:
        states, actions, views, kinds = layout
        seen, cell = observed.observation, (states, actions)
        whole = kinds == STOP_TOKEN
        turns = VIEW_HEADINGS[views] - VIEW_HEADINGS[seen["view_index"][states]]
        headings = np.where(actions > 0, seen["candidate_heading"][cell], turns)
        elevations = np.where(actions > 0, seen["candidate_elevation"][cell], VIEW_ELEVATIONS[views])
        angles = self._angles(observed, states, headings, elevations) * ~whole[:, None]
        x = self._placed(angles, np.ones((len(states), 3), np.float32), (kinds == CANDIDATE).astype(np.int64))
        if not self.image:
            return x
        images = observed.images_or_means(states, views, whole)
        return x + self.image(images) + (match(images, states) if match else 0)

    def _objects(self, observed: Observations, cells: tuple[np.ndarray, ...], match: Match | None) -> Tensor:
        seen, states = observed.observation, cells[0]
        angles = self._angles(observed, states, seen["object_heading"][cells], seen["object_elevation"][cells])
        width, height = seen["object_size"][cells].T
        x = self._placed(angles, np.column_stack([height, width, height * width]), np.full_like(states, _OBJECT))
        image = self.object_image or self.image
        if not image:
            return x
        images = object_images(observed, cells, self._own_features)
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
    """Returns the part of `action_mask` that names objects."""
    seen = observed.observation
    return seen["action_mask"][:, seen["candidate_view"].shape[1] : -seen["node_step"].shape[1]]


def offered_images(observed: Observations, per_episode: np.ndarray) -> OfferedImages:
    seen = observed.observation
    offered = np.hstack([observed.move_mask, offered_objects(observed)]) == 1
    shown = np.hstack([seen[name] for name in ("candidate_view", "object_view") if name in seen], dtype=np.int64)
    shown[:, STOP] = WHOLE_PLACE
    states, views = np.nonzero(offered)[0], shown[offered]
    images = observed.images_or_means(states, views, whole=views == WHOLE_PLACE)
    return OfferedImages(images, views, states, episodes=np.arange(len(per_episode)).repeat(per_episode))


def _panoramas(tokens: Tokens, observed: Observations) -> Panoramas:
    moves = observed.move_mask.sum(axis=1, dtype=np.int64)
    return Panoramas(tokens, moves, objects=offered_objects(observed).sum(axis=1, dtype=np.int64))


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
