"""How pre-training, the analysis and the report ask for a policy's forward pass, and what they get of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gela_agent.devices import on_device
from gela_envs import Trajectory

NO_VIEW = -1


class Moment(NamedTuple):
    """An instruction, and a point in one of the teacher's episodes."""

    trajectory: Trajectory
    instruction: np.ndarray
    step: int | None = None  # the history before it, and its observation. None is the whole history alone.
    no_images: tuple[int, ...] = ()  # the steps whose images are zeroed
    no_angles: tuple[int, ...] = ()
    order: np.ndarray | None = None  # the step that each history token claims to be, if not its own

    @property
    def past(self) -> int:
        """The number of decisions in its history."""
        return self.trajectory.decisions if self.step is None else self.step


class CrossAttention(NamedTuple):
    """The attention between words and visual tokens in the last cross-modal layer, averaged over its heads."""

    to_words: Tensor  # (moments, tokens, words)
    to_tokens: Tensor | None = None  # (moments, words, tokens); None if the words do not attend in acting
    followed: Tensor | None = None  # (moments, words) the pointer's belief, if only its words are looked for


class MomentOutputs(NamedTuple):
    """Every token's output at each moment, padded."""

    words: Tensor  # (moments, words, hidden)
    present: Tensor  # (moments, words) false on padding
    vision: Tensor  # (moments, tokens, hidden) a summary first; for a whole history, then each step
    token_views: np.ndarray  # (moments, tokens) the view or patch that each token shows, or NO_VIEW
    logits: Sequence[Tensor] = ()  # (moments, choices) the policy's, then those of any branch that SAP trains alone
    teacher_choices: np.ndarray = np.empty(0)  # (moments,)
    attention: CrossAttention | None = None  # if it was asked for

    def views(self) -> Tensor:
        """Returns (moments, views, hidden) in order, from a pass with every view."""
        views = np.arange(self.token_views.max() + 1)
        tokens = (self.token_views[:, None] == views[:, None]).argmax(axis=2)
        return self.vision.take_along_dim(on_device(tokens[..., None], self.vision.device), dim=1)


def teacher_actions_at(moments: Sequence[Moment]) -> np.ndarray:
    return np.array([moment.trajectory.teacher_actions[moment.past] for moment in moments])
