"""GELA with an object head, for tasks that end by naming an object."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection, Head, Projection, layer_norm
from gela_agent.backbone.network import Encoded, initialise
from gela_agent.backbone.tokens import spans, table, take
from gela_agent.devices import on_device
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.hamt.policy import GelaPolicy, ObservationTokens, WalkStates
from gela_agent.policy import Decisions
from gela_envs import Trajectory

PASSED_OVER = 20.0  # how far below the best object's logit the others' lie in acting. Finite, so that RL can replay.


class ObjectTokens(nn.Module):
    """A token for each object, from its features or else the view that it lies in, its direction and its size."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self._own_features = bool(interface.object_width)
        width = interface.object_width or interface.feature_width
        self.image = FeatureProjection(config, width) if width else None
        self.angle, self.size, self.norm = Projection(config, 4), Projection(config, 3), layer_norm(config)
        self.head = Head(config, 1)
        initialise(self, config)
        self.kind = nn.Parameter(torch.randn(config.hidden))
        self.none = nn.Parameter(torch.zeros(1))  # the score of naming no object

    def forward(self, observed: Observations, cells: tuple[np.ndarray, ...], token_type: Tensor) -> Tensor:
        """`cells` are each object's state, and its number there."""
        seen, states = observed.observation, cells[0]
        if not len(states):
            return token_type.new_empty(0, self.config.hidden)
        angles = observed.angles(states, seen["object_heading"][cells], seen["object_elevation"][cells])
        sizes = seen["object_size"][cells]
        x = self.angle(angles) + self.size(np.column_stack([sizes, sizes.prod(axis=1)])) + self.kind + token_type
        if self.image:
            x = x + self.image(object_images(observed, cells, self._own_features))
        return drop(self.norm(x), self.config.dropout, self.training)


def object_images(observed: Observations, cells: tuple[np.ndarray, ...], own: bool) -> Tensor:
    """Returns each object's `own` features, or else those of the view that it lies in."""
    seen, device = observed.observation, observed.view_features.device
    if not own:
        return observed.images(cells[0], seen["object_view"][cells].astype(np.int64))
    if "object_features" in seen:
        return on_device(seen["object_features"][cells], device)
    objects = observed.view_features.object_table
    if objects is None:
        raise ValueError('To read "object_row", call policy.attach(world).')
    return on_device(objects.values[seen["object_row"][cells]], device)


class ObjectGela(GelaPolicy):
    """Objects are tokens beside the moves. P(naming one) = P(stopping) · P(that object), so cross-entropy on the
    teacher's action is HAMT's two losses in one. The output "object" has the logits of the second factor.
    """

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config)
        self.objects = ObjectTokens(config, interface)

    def tokens(self, trajectory: Trajectory) -> int:
        actions = 0 if self.config.candidates_only else int(trajectory.observations["action_mask"].sum())
        return super().tokens(trajectory) + actions

    def _observe(self, walks: WalkStates) -> ObservationTokens:
        views = super()._observe(walks)
        observed = walks.observed
        cells = np.nonzero(observed.observation["action_mask"][:, observed.move_mask.shape[1] :])
        objects = self.objects(observed, cells, self.network.token_types.weight[1])
        # What is scored must lead its state's sequence, in the mask's order: the moves, and then the objects.
        is_move = spans(0, np.bincount(views.states)) < observed.move_mask.sum(axis=1)[views.states]
        order = np.argsort(np.concatenate([np.where(is_move, 0, 2), np.ones_like(cells[0])]), kind="stable")
        states = np.concatenate([views.states, cells[0]])
        return ObservationTokens(take(torch.cat([views.values, objects]), order), states[order], views.scored)

    def _score(self, encoded: Encoded, observed: Observations) -> Decisions:
        mask = observed.observation["action_mask"]
        moves = observed.move_mask.shape[1]
        if mask.shape[1] == moves:  # a task without objects
            return super()._score(encoded, observed)
        cells = np.nonzero(mask)
        is_object = self.tensor(cells[1] >= moves)[:, None]
        scores = torch.where(is_object, self.objects.head(encoded.actions), self.network.action_head(encoded.actions))
        walks, named = table(scores[:, 0], cells, mask.shape).float().split([moves, mask.shape[1] - moves], dim=1)
        chosen = torch.cat([self.objects.none.expand(len(named), 1), named], dim=1).log_softmax(dim=1)
        barred = self._barred(observed)
        return Decisions(
            naming_logits(walks, chosen, moves),
            barred=None if barred is None else functional.pad(barred, (0, named.shape[1])),
            outputs={"object": named},
            acting=naming_logits(walks, surest(named.detach()), moves),
        )


def naming_logits(logits: Tensor, chosen: Tensor, moves: int) -> Tensor:
    """Divides STOP's chance by `chosen`, the log-probabilities of no object and of each one.

    The objects' actions follow the `moves`. Any after them, such as a map's, keep their logits.
    """
    stops = logits[:, :1] + chosen
    return torch.cat([stops[:, :1], logits[:, 1:moves], stops[:, 1:], logits[:, moves + stops.shape[1] - 1 :]], dim=1)


def surest(named: Tensor) -> Tensor:
    """Gives all the chance to the best object, or to none if there are none. Doubt would else put off stopping."""
    options = functional.pad(named, (1, 0), value=torch.finfo(named.dtype).min)
    best = functional.one_hot(options.argmax(dim=1), options.shape[1])
    return (PASSED_OVER * (best - 1)).masked_fill(options.isneginf(), -torch.inf)
