"""From pre-training's indoor moments to the states that they show. All of this is numpy."""

from collections.abc import Sequence

import numpy as np

from gela_agent.backbone.moments import Moment
from gela_agent.backbone.tokens import spans
from gela_agent.policies.hamt.observations import Observations, as_moves
from gela_agent.policies.hamt.view_features import ViewFeatures
from gela_agent.policy import joined_observations


class Histories:
    """Moments that share a history, in whatever order, share its rows: each panorama is summarised once."""

    def __init__(self, moments: Sequence[Moment], view_features: ViewFeatures) -> None:
        keys = [(id(moment.trajectory), moment.step, moment.no_images, moment.no_angles) for moment in moments]
        distinct = dict(zip(keys, moments, strict=True))
        numbers = {key: number for number, key in enumerate(distinct)}
        owners, walks = np.array([numbers[key] for key in keys]), list(distinct.values())
        states, past = np.array([(each.trajectory.states, each.past) for each in walks]).T
        firsts, (blind, lost) = states.cumsum() - states, np.zeros((2, states.sum()), bool)
        for first, each in zip(firsts.tolist(), walks, strict=True):
            blind[first:][list(each.no_images)] = lost[first:][list(each.no_angles)] = True
        observation = joined_observations([each.trajectory for each in walks])
        self.states = Observations(observation, view_features, np.ones(len(blind)), blind, lost)
        # The states that histories are made of, and how each was left.
        self.left = spans(firsts, past)
        self.actions = as_moves(np.concatenate([each.trajectory.actions[: each.past] for each in walks]), observation)
        self.history_rows = spans((past.cumsum() - past)[owners], past[owners])  # each moment's, among those
        self.claimed_steps = np.concatenate(
            [np.arange(each.past) if each.order is None else each.order for each in moments]
        )
        self._now = (firsts + past)[owners]

    def observed(self) -> Observations:
        """The state that each moment is in."""
        return self.states.only(self._now)
