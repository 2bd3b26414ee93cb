"""From indoor observations to the arrays that the network embeds. All but the images are numpy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gela_agent.devices import on_device
from gela_agent.policies.hamt.view_features import ViewFeatures
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS

OTHER_VIEW, CANDIDATE, STOP_TOKEN = range(3)  # HAMT's navigation types


class TokenLayout(NamedTuple):
    """One entry for each observation token. Within a state: STOP, the candidates, then the other views."""

    states: np.ndarray
    actions: np.ndarray  # 0 for the other views too
    views: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True)
class Observations:
    """A batch of observations. Each method takes the `states` to answer for, which may repeat."""

    observation: Arrays
    view_features: ViewFeatures
    handedness: np.ndarray  # (states,) −1 where the world is seen in a mirror, else 1
    blind: np.ndarray | None = None  # (states,) true where pre-training zeroes the images
    lost: np.ndarray | None = None  # and the angles

    def only(self, states: np.ndarray) -> "Observations":
        observation = {name: rows[states] for name, rows in self.observation.items()}
        blind, lost = (None if hidden is None else hidden[states] for hidden in (self.blind, self.lost))
        return Observations(observation, self.view_features, self.handedness[states], blind, lost)

    @property
    def move_mask(self) -> np.ndarray:
        """`action_mask` without any actions that name an object."""
        return self.observation["action_mask"][:, : self.observation["candidate_view"].shape[1]]

    def layout(self, candidates_only: bool) -> TokenLayout:
        allowed, shown = self.move_mask.astype(bool), self.observation["candidate_view"]
        others = np.full((len(allowed), VIEWS), not candidates_only)
        states, columns = np.nonzero(allowed[:, 1:])
        others[states, shown[states, columns + 1]] = False
        states, columns = np.nonzero(np.concatenate([allowed, others], axis=1))
        is_action = columns < allowed.shape[1]
        actions = columns * is_action
        views = np.where(is_action, shown[states, actions], columns - allowed.shape[1])
        return TokenLayout(states, actions, views, np.where(columns == STOP, STOP_TOKEN, is_action * CANDIDATE))

    def panoramic_layout(self) -> TokenLayout:
        """Pre-training's: the 36 views in order, and then STOP. No token is an action's own."""
        shown = self.observation["candidate_view"]
        kinds = np.full((len(shown), VIEWS + 1), OTHER_VIEW)
        states, columns = np.nonzero(self.move_mask[:, 1:])
        kinds[states, shown[states, columns + 1]], kinds[:, VIEWS] = CANDIDATE, STOP_TOKEN
        states, views = np.divmod(np.arange(kinds.size), VIEWS + 1)
        return TokenLayout(states, 0 * states, views % VIEWS, kinds.ravel())

    def images(self, states: np.ndarray, views: np.ndarray) -> Tensor:
        return self._unless_blind(states, self.view_features.views(self.observation, states, views))

    def mean_images(self, states: np.ndarray) -> Tensor:
        return self._unless_blind(states, self.view_features.means(self.observation, states))

    def action_angles(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The exact direction of each move; zeros for STOP and for a masked action."""
        cell, seen = (states, actions), self.observation
        moves = (actions != STOP) & (seen["action_mask"][cell] == 1)
        return self.angles(states, seen["candidate_heading"][cell], seen["candidate_elevation"][cell]) * moves[:, None]

    def view_angles(self, states: np.ndarray, views: np.ndarray) -> np.ndarray:
        """The direction of each view's centre."""
        facing = VIEW_HEADINGS[self.observation["view_index"][states]]
        return self.angles(states, VIEW_HEADINGS[views] - facing, VIEW_ELEVATIONS[views])

    def cues(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(len(states), 2): how far each action leads, and whether it leads back."""
        cell, seen = (states, actions), self.observation
        return np.stack([np.log1p(seen["candidate_distance"][cell]), seen["candidate_visited"][cell]], axis=1)

    def angles(self, states: np.ndarray, heading: np.ndarray, elevation: np.ndarray) -> np.ndarray:
        """Heading is relative to the agent's, but elevation is not."""
        parts = [np.sin(heading) * self.handedness[states], np.cos(heading), np.sin(elevation), np.cos(elevation)]
        angles = np.array(parts, np.float32).T
        if self.lost is not None:
            angles[self.lost[states]] = 0
        return angles

    def _unless_blind(self, states: np.ndarray, images: Tensor) -> Tensor:
        if self.blind is None:
            return images
        return images.index_fill_(0, on_device(np.flatnonzero(self.blind[states]), images.device), 0)


def as_moves(actions: np.ndarray, observation: Arrays) -> np.ndarray:
    """Naming an object is a way to stop."""
    return np.where(actions < observation["candidate_view"].shape[1], actions, STOP)


def remembered_views(observation: Arrays, states: np.ndarray, actions: np.ndarray, walked_into: bool) -> np.ndarray:
    """The view that a history token shows. HAMT's is the one faced before turning."""
    return observation["candidate_view"][states, actions] if walked_into else observation["view_index"][states]
