"""From indoor observations to the arrays that the network embeds. All but the images are numpy."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.tokens import spans
from gela_agent.devices import on_device
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS
from gela_envs.indoor.objects.table import ObjectTable

OTHER_VIEW, CANDIDATE, STOP_TOKEN = range(3)  # HAMT's navigation types


@dataclass(frozen=True)
class ViewFeatures:
    """View features as tensors. A GPU holds the whole table, so that only row numbers are sent to it.

    Each method gives a fresh (len(states), width), from the observation's own panoramas if it has them.
    """

    table: FeatureTable | None
    device: torch.device
    object_table: ObjectTable | None = None

    def views(self, observation: Arrays, states: np.ndarray, views: np.ndarray) -> Tensor:
        if "panorama" in observation:
            return on_device(observation["panorama"][states, views], self.device)
        table, rows = self._table(), observation["panorama_row"][states]
        if self.device.type == "cpu":
            return torch.from_numpy(table.views(rows, views))
        return _resident(table, self.device)[0].index_select(0, on_device(rows * VIEWS + views, self.device))

    def means(self, observation: Arrays, states: np.ndarray) -> Tensor:
        if "panorama" in observation:
            return on_device(observation["panorama"][states].mean(axis=1), self.device)
        table, rows = self._table(), observation["panorama_row"][states]
        if self.device.type == "cpu":
            return torch.from_numpy(table.means(rows))
        return _resident(table, self.device)[1].index_select(0, on_device(rows, self.device))

    def _table(self) -> FeatureTable:
        if self.table is None:
            raise ValueError('The observation has no "panorama". To read "panorama_row", call policy.attach(world).')
        return self.table


@lru_cache(maxsize=2)  # training's table, and validation's if that is not mixed
@torch.inference_mode(False)  # it may first be asked for while acting, and then learnt from
def _resident(table: FeatureTable, device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns every view, and every panorama's mean, on the device."""
    rows, views = np.arange(len(table)), torch.empty(len(table), VIEWS, table.width, device=device)
    for first in range(0, len(rows), 256):
        views[first : first + 256] = torch.from_numpy(table.panoramas(rows[first : first + 256]))
    return views.flatten(0, 1), on_device(table.means(rows), device)


class TokenLayout(NamedTuple):
    """One entry for each observation token. Within a state: STOP, the candidates, then the other views."""

    states: np.ndarray
    actions: np.ndarray  # 0 for the other views too
    views: np.ndarray
    kinds: np.ndarray

    def mark_views(self, token_views: np.ndarray, objects: np.ndarray) -> None:
        """Writes the view of each token into (states, tokens), where so many `objects` follow each state's moves."""
        tokens = spans(0, np.bincount(self.states)) + objects[self.states] * (self.kinds == OTHER_VIEW)
        shown = self.kinds != STOP_TOKEN
        token_views[self.states[shown], tokens[shown]] = self.views[shown]


@dataclass(frozen=True)
class Observations:
    """A batch of observations. Each method takes the `states` to answer for, which may repeat."""

    observation: Arrays
    view_features: ViewFeatures
    handedness: np.ndarray  # (states,) −1 where the world is seen in a mirror, else 1
    no_images: np.ndarray | None = None  # (states,) true where pre-training zeroes the images
    no_angles: np.ndarray | None = None  # and the angles

    def only(self, states: np.ndarray) -> "Observations":
        observation = {name: rows[states] for name, rows in self.observation.items()}
        no_images = None if self.no_images is None else self.no_images[states]
        no_angles = None if self.no_angles is None else self.no_angles[states]
        return Observations(observation, self.view_features, self.handedness[states], no_images, no_angles)

    @property
    def move_mask(self) -> np.ndarray:
        """`action_mask` without any actions that name an object."""
        return self.observation["action_mask"][:, : self.observation["candidate_view"].shape[1]]

    def layout(self, candidates_only: bool | np.ndarray) -> TokenLayout:
        """Leaves out the views that lead nowhere if `candidates_only`, which may be given for each state."""
        allowed = self.move_mask.astype(bool)
        shown = self.observation["candidate_view"]
        others = np.ones((len(allowed), VIEWS), bool)
        others[candidates_only] = False
        states, columns = np.nonzero(allowed[:, 1:])
        others[states, shown[states, columns + 1]] = False
        states, columns = np.nonzero(np.concatenate([allowed, others], axis=1))
        is_action = columns < allowed.shape[1]
        actions = columns * is_action
        views = np.where(is_action, shown[states, actions], columns - allowed.shape[1])
        return TokenLayout(states, actions, views, np.where(columns == STOP, STOP_TOKEN, is_action * CANDIDATE))

    def every_view(self) -> TokenLayout:
        """Returns the layout of HAMT's pre-training: STOP, and then the 36 views in order. None is an action's own."""
        shown = self.observation["candidate_view"]
        kinds = np.full((len(shown), 1 + VIEWS), OTHER_VIEW)
        states, columns = np.nonzero(self.move_mask[:, 1:])
        kinds[states, 1 + shown[states, columns + 1]] = CANDIDATE
        kinds[:, STOP] = STOP_TOKEN
        states, tokens = np.divmod(np.arange(kinds.size), 1 + VIEWS)
        return TokenLayout(states, np.zeros_like(states), (tokens - 1).clip(min=0), kinds.ravel())

    def images_or_means(self, states: np.ndarray, views: np.ndarray, whole: np.ndarray) -> Tensor:
        """Returns those views' images, but the mean of the state's 36 where `whole` is true."""
        images = self.images(states, np.where(whole, 0, views))
        rows = np.flatnonzero(whole)
        if len(rows):
            images.index_copy_(0, on_device(rows, images.device), self.mean_images(states[rows]))
        return images

    def images(self, states: np.ndarray, views: np.ndarray) -> Tensor:
        return self._unless_hidden(states, self.view_features.views(self.observation, states, views))

    def mean_images(self, states: np.ndarray) -> Tensor:
        return self._unless_hidden(states, self.view_features.means(self.observation, states))

    def action_angles(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns the exact direction of each move; zeros for STOP and for a masked action."""
        cell, seen = (states, actions), self.observation
        moves = (actions != STOP) & (seen["action_mask"][cell] == 1)
        return self.angles(states, seen["candidate_heading"][cell], seen["candidate_elevation"][cell]) * moves[:, None]

    def view_angles(self, states: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Returns the direction of each view's centre."""
        facing = VIEW_HEADINGS[self.observation["view_index"][states]]
        return self.angles(states, VIEW_HEADINGS[views] - facing, VIEW_ELEVATIONS[views])

    def cues(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns (len(states), 2): how far each action leads, and whether it leads back."""
        cell, seen = (states, actions), self.observation
        return np.stack([np.log1p(seen["candidate_distance"][cell]), seen["candidate_visited"][cell]], axis=1)

    def angles(self, states: np.ndarray, heading: np.ndarray, elevation: np.ndarray) -> np.ndarray:
        """Heading is relative to the agent's, but elevation is not."""
        parts = [np.sin(heading) * self.handedness[states], np.cos(heading), np.sin(elevation), np.cos(elevation)]
        angles = np.array(parts, np.float32).T
        if self.no_angles is not None:
            angles[self.no_angles[states]] = 0
        return angles

    def _unless_hidden(self, states: np.ndarray, images: Tensor) -> Tensor:
        if self.no_images is None:
            return images
        return images.index_fill_(0, on_device(np.flatnonzero(self.no_images[states]), images.device), 0)


def as_moves(actions: np.ndarray, observation: Arrays) -> np.ndarray:
    """Naming an object is a way to stop."""
    return np.where(actions < observation["candidate_view"].shape[1], actions, STOP)


def remembered_views(observation: Arrays, states: np.ndarray, actions: np.ndarray, walked_into: bool) -> np.ndarray:
    """Returns the view that a history token shows. HAMT's is the one faced before turning."""
    return observation["candidate_view"][states, actions] if walked_into else observation["view_index"][states]
