"""From pre-training's moments to the states that lead up to them. All of this is numpy."""

from collections.abc import Sequence

import numpy as np

from gela_agent.backbone.moments import Moment
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.hamt.view_features import ViewFeatures
from gela_agent.policies.map.charts import Chart
from gela_envs.indoor.data.views import VIEWS


class Approaches:
    """Each moment's episode from its start. A moment of the whole history is at the last decision."""

    def __init__(self, moments: Sequence[Moment], view_features: ViewFeatures) -> None:
        self._moments = moments
        self.states = np.array([each.past + (each.step is not None) for each in moments])
        self.lasts, (blind, lost) = self.states.cumsum() - 1, np.zeros((2, self.states.sum()), bool)
        self._firsts = self.lasts + 1 - self.states
        for first, each in zip(self._firsts.tolist(), moments, strict=True):
            blind[first:][list(each.no_images)] = lost[first:][list(each.no_angles)] = True
        counts = list(zip(moments, self.states.tolist(), strict=True))
        observation = {
            name: np.concatenate([each.trajectory.observations[name][:count] for each, count in counts])
            for name in moments[0].trajectory.observations
        }
        self.observed = Observations(observation, view_features, np.ones(len(blind)), blind, lost)

    def as_claimed(self, chart: Chart) -> Chart:
        """With the steps that each moment's `order` gives its visited nodes."""
        orders = zip(self._moments, self.states.tolist(), strict=True)
        claimed = np.concatenate([np.arange(count) if each.order is None else each.order for each, count in orders])
        return chart._replace(step=np.where(chart.step > 0, 1 + claimed[chart.visit], 0))

    def history(self, chart: Chart) -> np.ndarray:
        """For each moment, STOP's map token and then that of each decision's node."""
        tokens = chart.starts.repeat(self.states) + 1 + self.observed.observation["node"]
        return np.insert(tokens, self._firsts, chart.starts)


def view_leads(chart: Chart, now: Observations) -> np.ndarray:
    """For each state's place and 36 views: the map token of a candidate in that view, or −1."""
    seen, leads = now.observation, np.full((len(chart.sizes), 1 + VIEWS), -1)
    states, columns = np.nonzero(now.move_mask[:, 1:])
    cells = states, columns + 1
    leads[states, 1 + seen["candidate_view"][cells]] = chart.starts[states] + 1 + seen["candidate_node"][cells]
    return leads.ravel()
