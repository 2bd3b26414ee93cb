"""Showing some training episodes with left and right swapped."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gela_agent.interface import Interface
from gela_agent.noise import generator
from gela_core import InputError
from gela_envs import Trajectory


class LeftRightMirror:
    def __init__(self, interface: Interface, rate: float) -> None:
        self._rate = rate
        self._ids = _mirrored_ids(interface) if rate else np.arange(0)

    def __call__(self, trajectories: Sequence[Trajectory], training: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns each episode's instruction, and for each state −1 if it is seen in the mirror, else 1."""
        mirrored = generator().random(len(trajectories)) < self._rate * training
        instructions = [
            self._ids[each.instruction] if mirror else each.instruction
            for each, mirror in zip(trajectories, mirrored, strict=True)
        ]
        return instructions, np.where(mirrored, -1, 1).repeat([each.states for each in trajectories])


def _mirrored_ids(interface: Interface) -> np.ndarray:
    """Returns every token id, with "left" and "right" swapped."""
    known = interface.vocabulary.ids if interface.vocabulary else {}
    spellings = product(("", "Ġ", "▁"), (("left", "right"), ("Left", "Right")))  # some tokens hold the space before
    pairs = [[known.get(space + word) for word in words] for space, words in spellings]
    pairs = [pair for pair in pairs if None not in pair]
    if not pairs:
        raise InputError("Mirroring needs a tokenizer that knows 'left' and 'right'. Set the model's mirror_rate to 0.")
    ids = np.arange(interface.vocabulary_size)
    ids[np.array(pairs)] = np.fliplr(np.array(pairs))
    return ids
