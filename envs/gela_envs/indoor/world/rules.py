"""What sets one indoor task's walks apart from another's."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gela_core.seeds import random_below
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.world import metrics
from gela_envs.warping import warping_cost


class Rules(NamedTuple):
    scores: Mapping[str, str]  # each metric, and which of `PATH_SCORES` or `GOAL_SET_SCORES` it is
    goal_sets: bool = False  # reward and score by an episode's set of goals, not by its path's end
    # From episodes and their seeds, what the teacher aims for, as in `Walkers.targets`. None follows the reference.
    teacher_targets: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @property
    def columns(self) -> np.ndarray:
        every = metrics.GOAL_SET_SCORES if self.goal_sets else metrics.PATH_SCORES
        return np.array([every.index(score) for score in self.scores.values()])

    def score(self, dataset: Dataset, episode: int, path: np.ndarray) -> dict[str, float]:
        """Returns the metrics of a whole walk, which is given as nodes."""
        d, reference = dataset.building_of(episode).distances, dataset.episodes.references.row(episode)
        cost = warping_cost(d, path, reference)
        if self.goal_sets:
            values = metrics.goal_set_scores(d, path, reference, dataset.episodes.goals.row(episode), cost)
        else:
            values = metrics.path_scores(d, path, reference, cost)
        return dict(zip(self.scores, (values[column] for column in self.columns), strict=True))


def as_named(*names: str) -> dict[str, str]:
    """Returns `Rules.scores` for scores that keep their own names as metrics."""
    return {name: name for name in names}


def drawn_goals(dataset: Dataset, episodes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Returns one goal of each episode, drawn at random."""
    goals = dataset.episodes.goals
    first, end = goals.starts[episodes], goals.starts[episodes + 1]
    return goals.values[first + random_below(end - first, seeds, 0)]
