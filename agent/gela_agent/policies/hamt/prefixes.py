"""From indoor moments to the states that lead up to them. All of this is numpy."""

from collections.abc import Sequence

import numpy as np

from gela_agent.backbone.moments import Moment
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.hamt.view_features import ViewFeatures


class Prefixes:
    """Each moment's episode from its start, end to end. A moment of the whole history ends at the last decision."""

    def __init__(self, moments: Sequence[Moment], view_features: ViewFeatures) -> None:
        self.lengths = np.array([each.past + (each.step is not None) for each in moments])
        self.lasts = self.lengths.cumsum() - 1
        self.firsts = self.lasts + 1 - self.lengths
        no_images, no_angles = np.zeros((2, self.lengths.sum()), bool)
        for first, moment in zip(self.firsts.tolist(), moments, strict=True):
            no_images[first:][list(moment.no_images)] = True
            no_angles[first:][list(moment.no_angles)] = True
        cuts = list(zip(moments, self.lengths.tolist(), strict=True))
        observation = {
            name: np.concatenate([moment.trajectory.observations[name][:length] for moment, length in cuts])
            for name in moments[0].trajectory.observations
        }
        self.observed = Observations(observation, view_features, np.ones(len(no_images)), no_images, no_angles)
        self.actions = np.concatenate([moment.trajectory.actions[:length] for moment, length in cuts])
        claimed = [np.arange(length) if moment.order is None else moment.order for moment, length in cuts]
        self.claimed_steps = np.concatenate(claimed)  # the step that each state claims to be
