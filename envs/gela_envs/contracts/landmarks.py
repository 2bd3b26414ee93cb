"""Labels that tie an instruction's phrases to the landmarks that they name, in either world."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gela_envs.contracts.trajectory import Trajectory

# GEL-R2R's x₁, y₁, x₂, y₂, with x in [0, 2] and y in [0, 1] from the top. In a panorama, x₂ < x₁ crosses the seam.
Box = tuple[float, float, float, float]
PhraseKind = Literal["all", "object", "scene"]


class Sighting(NamedTuple):
    """A phrase's landmark, as it appears at one step of the teacher's episode."""

    step: int
    words: np.ndarray  # the phrase's places among the instruction's ids
    views: np.ndarray  # the views of the panorama, or the patches of the frame, that it lies in
    box: Box


class LabelRequest(NamedTuple):
    """Says which of a split's labels are wanted, and in what form."""

    source: str | None  # a folder of them, or what to make them from; None is the data's own
    kind: PhraseKind
    grid: tuple[int, int] | None  # rows and columns of a frame's patches
    phrase_encoder: Callable[[], Callable[[Sequence[str]], np.ndarray]]  # loads it, if labels have to be made


class Landmarks(Protocol):
    """The labels of one split."""

    counts: np.ndarray  # for each episode, about how many sightings it has
    skipped: Counter[str]  # labels that cannot be used, by reason

    def of(self, trajectory: Trajectory) -> list[Sighting]:
        """Returns the sightings along one of the teacher's episodes."""
