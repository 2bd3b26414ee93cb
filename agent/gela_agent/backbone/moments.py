"""What the proxy tasks give a network, and what it gives back."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from gela_agent.backbone.tokens import Tokens
from gela_envs import Trajectory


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
        return self.trajectory.decisions if self.step is None else self.step


class Inputs(NamedTuple):
    """Moments as tokens. Each visual sequence is the class token, the actions, then the rest."""

    text: Tokens  # what `Network.read` gave, for each moment
    vision: Tokens
    first_words: np.ndarray  # (moments,) the place in its instruction where each text begins
    views: slice  # of a visual sequence
    allowed: np.ndarray  # (moments, actions) bool
    taught: np.ndarray  # (moments,) the teacher's action among those


class Fused(NamedTuple):
    """Every token's output, padded."""

    words: Tensor  # (moments, words, hidden)
    present: Tensor  # (moments, words) false on padding
    vision: Tensor  # (moments, tokens, hidden)
    # If asked for, the last layer's attention across: (moments, words, tokens) and (moments, tokens, words).
    attention: tuple[Tensor, Tensor] | None
