"""GELA with an object head, for tasks that end by naming an object."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection, Head, Projection, layer_norm
from gela_agent.backbone.network import States, initialise
from gela_agent.backbone.pointer import PointerState
from gela_agent.backbone.tokens import Tokens, table
from gela_agent.devices import on_device
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_agent.policies.hamt.observations import OTHER_VIEW, Observations
from gela_agent.policies.hamt.policy import GelaPolicy, HistoryTokens
from gela_agent.policy import Decisions
from gela_envs import Trajectory
from gela_envs.indoor.objects.table import ObjectTable

PASSED_OVER = 20.0  # how far below the best object's logit the others' lie in acting. Finite, so that RL can replay.


class ObjectTokens(nn.Module):
    """A token for each object, from its features or else the view that it lies in, its direction and its size."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config, self._own_features = config, bool(interface.object_width)
        width = interface.object_width or interface.feature_width
        self.image = FeatureProjection(config, width) if width else None
        self.angle, self.size, self.norm = Projection(config, 4), Projection(config, 3), layer_norm(config)
        self.head = Head(config, 1)
        initialise(self, config)
        self.kind = nn.Parameter(torch.randn(config.hidden))
        self.none = nn.Parameter(torch.zeros(1))  # the score of naming no object

    def forward(
        self, observed: Observations, cells: tuple[np.ndarray, ...], table: ObjectTable | None, token_type: Tensor
    ) -> Tensor:
        """`cells` are each object's state, and its number there."""
        seen, states = observed.observation, cells[0]
        if not len(states):
            return token_type.new_empty(0, self.config.hidden)
        angles = observed.angles(states, seen["object_heading"][cells], seen["object_elevation"][cells])
        sizes = seen["object_size"][cells]
        x = self.angle(angles) + self.size(np.column_stack([sizes, sizes.prod(axis=1)])) + self.kind + token_type
        if self.image:
            x = x + self.image(object_images(observed, cells, table, self._own_features))
        return drop(self.norm(x), self.config.dropout, self.training)


def object_images(
    observed: Observations, cells: tuple[np.ndarray, ...], table: ObjectTable | None, own: bool
) -> Tensor:
    """Each object's `own` features, or else those of the view that it lies in."""
    seen, device = observed.observation, observed.view_features.device
    if not own:
        return observed.images(cells[0], seen["object_view"][cells].astype(np.int64))
    if "object_features" in seen:
        return on_device(seen["object_features"][cells], device)
    if table is None:
        raise ValueError('To read "object_row", call policy.attach(world).')
    return on_device(table.values[seen["object_row"][cells]], device)


class ObjectGela(GelaPolicy):
    """Objects are tokens beside the moves. P(naming one) = P(stopping) · P(that object), so cross-entropy on the
    teacher's action is HAMT's two losses in one. The output "object" has the logits of the second factor.
    """

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config)
        self.objects = ObjectTokens(config, interface)

    def tokens(self, trajectory: Trajectory) -> int:
        return super().tokens(trajectory) + (
            0 if self.config.candidates_only else int(trajectory.observations["action_mask"].sum())
        )

    def _decide(
        self, text: Tokens, observed: Observations, past: HistoryTokens, per_episode: np.ndarray
    ) -> tuple[Decisions, Sequence[PointerState]]:
        mask, moves = observed.observation["action_mask"], observed.move_mask.shape[1]
        if mask.shape[1] == moves:  # a task without objects
            return super()._decide(text, observed, past, per_episode)
        layout, cells = observed.layout(self.config.candidates_only), np.nonzero(mask[:, moves:])
        token_type, others = self.network.token_types.weight[1], layout.kinds == OTHER_VIEW
        seen = self.observation(observed, layout, past.steps, token_type)
        objects = self.objects(observed, cells, self.object_table, token_type)
        # What is scored must lead its state's sequence, in the mask's order: the moves, and then the objects.
        order = np.argsort(np.concatenate([2 * others, np.ones_like(cells[0])]), kind="stable")
        tokens = torch.cat([seen, objects]).index_select(0, self.tensor(order))
        vision = self._sequences(tokens, np.concatenate([layout.states, cells[0]])[order], past)
        scored = np.nonzero(mask)
        is_object = self.tensor(scored[1] >= moves)[:, None]

        def head(outputs: Tensor) -> Tensor:
            return torch.where(is_object, self.objects.head(outputs), self.network.action_head(outputs))

        states = States(vision, mask.sum(axis=1, dtype=np.int64), per_episode)
        scores, values, outputs, places = self._score(text, states, past, head)
        walks, named = table(scores, scored, mask.shape).float().split([moves, mask.shape[1] - moves], dim=1)
        chosen = torch.cat([self.objects.none.expand(len(named), 1), named], dim=1).log_softmax(dim=1)
        barred = self._barred(observed)
        decisions = Decisions(
            naming_logits(walks, chosen),
            values,
            None if barred is None else functional.pad(barred, (0, named.shape[1])),
            outputs=outputs | {"object": named},
            acting=naming_logits(walks, surest(named.detach())),
        )
        return decisions, places


def naming_logits(walks: Tensor, chosen: Tensor) -> Tensor:
    """Divide STOP's chance by `chosen`, the log-probabilities of no object and of each one."""
    stops = walks[:, :1] + chosen
    return torch.cat([stops[:, :1], walks[:, 1:], stops[:, 1:]], dim=1)


def surest(named: Tensor) -> Tensor:
    """All for the best object, or for none if there are none. Doubt about which would else put off stopping."""
    options = functional.pad(named, (1, 0), value=torch.finfo(named.dtype).min)
    best = functional.one_hot(options.argmax(dim=1), options.shape[1])
    return (PASSED_OVER * (best - 1)).masked_fill(options.isneginf(), -torch.inf)
