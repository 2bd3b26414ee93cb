"""What imitation also teaches a model that has a pointer. Each loss is −log Σ chance · fit, averaged over steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from gela_agent.grounding.landmark_search import corner_classes
from gela_agent.losses import fit_loss
from gela_envs import Trajectory
from gela_envs.aerial.labels.targets import LANDMARKS_PER_LEG, OUT_OF_SIGHT, UNKNOWN, in_view
from gela_envs.language.pace import lead, log_fit
from gela_training.stages.objectives import Imitate, Replay

_SPREAD = 0.2  # of the text
_BORDER = 0.25  # of a column: a thing this near the next may be in either


def fitting_words(trajectory: Trajectory, count: int, pace: float, grounded: bool = True) -> np.ndarray:
    """Returns fits (steps, count): 1 for the target "words", or for all unless `grounded`; "doubt" for the rest.

    Where that leaves much of the text, in the teacher's own episodes, a word fits by how near its share of the text is
    to the share of the steps taken, raised to `pace`.
    """
    steps, tokens, words = trajectory.decisions, len(trajectory.instruction), np.arange(count)
    targets = trajectory.targets if grounded else {}
    first, end = np.split(targets.get("words", np.array([[0, tokens]])), 2, axis=1)
    guessed = (end - first > 2 * _SPREAD * tokens) & np.array_equal(trajectory.actions, trajectory.teacher_actions)
    leads = lead(np.linspace(0, 1, steps)[:, None], (words + 0.5) / tokens, _SPREAD, pace)
    fits = ((first <= words) & (words < end)) * np.exp(log_fit(leads * guessed))
    return np.maximum(fits, targets.get("doubt", np.zeros(1))[:, None])


def fitting_columns(trajectory: Trajectory, count: int) -> np.ndarray:
    """Returns where the target "sights" has the leg's landmarks, as (steps, landmarks, count). Last is "out of sight".

    If it is silent at most steps, as a detector's labels are, the first thing is taken to be where the leg ends.
    """
    sights = trajectory.targets.get("sights", np.full((trajectory.decisions, LANDMARKS_PER_LEG), UNKNOWN)).copy()
    silent = sights[:, 0] == UNKNOWN
    if silent.mean() > 0.5 and "corner" in trajectory.targets:
        sights[silent, 0] = in_view(*trajectory.targets["corner"][silent].T)
    apart = np.abs(sights[..., None] * (count - 1) - np.arange(count - 1) - 0.5)
    fits = np.concatenate([apart <= 0.5 + _BORDER, sights[..., None] == OUT_OF_SIGHT], axis=2)
    return fits | (sights[..., None] == UNKNOWN)


def fitting_corners(trajectory: Trajectory, count: int) -> np.ndarray:
    """Returns (steps, 2, count): the bearing and the distance in the target "corner"."""
    corners = trajectory.targets.get("corner")
    return np.ones((trajectory.decisions, 2, count)) if corners is None else corner_classes(corners)


@dataclass(frozen=True)
class ImitateAndPoint(Imitate):
    pointer_weight: float = 1.0
    pointer_pace: float = 1.0
    grounded: bool = True  # whether it is taught which words name what

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        found = super().losses(replay)
        lessons: dict[str, tuple[Callable[[Trajectory, int], np.ndarray], float]] = {  # what fits, and a weight
            "pointer": (partial(fitting_words, pace=self.pointer_pace, grounded=self.grounded), 1.0),
            "sights": (fitting_columns, 0.5 * self.grounded),
            "corner": (fitting_corners, 0.25),
        }
        for name, (fitting, weight) in lessons.items():
            if weight and name in (replay.decisions.outputs or {}):
                chances = replay.output(name)
                fits = replay.joined(
                    [fitting(each, chances.shape[-1]).astype(np.float32) for each in replay.trajectories]
                )
                found[name] = self.weight * self.pointer_weight * weight * fit_loss(chances, fits) / replay.batch_steps
        return found
