"""The observations of stored indoor episodes: whole, with left and right swapped in some; or each up to a moment."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gela_agent.backbone.moments import Moment
from gela_agent.interface import Interface
from gela_agent.noise import generator
from gela_agent.policies.hamt.observations import Observations, ViewFeatures
from gela_agent.policy import joined_observations
from gela_core import InputError
from gela_envs import Trajectory


class LeftRightMirror:
    def __init__(self, interface: Interface, rate: float) -> None:
        self._rate = rate
        self._ids = _mirrored_ids(interface) if rate else np.arange(0)

    def __call__(
        self, trajectories: Sequence[Trajectory], view_features: ViewFeatures, training: bool
    ) -> tuple[list[np.ndarray], Observations]:
        """Returns each episode's instruction and every state's observation. In training, some are mirrored."""
        mirrored = generator().random(len(trajectories)) < self._rate * training
        instructions = [
            self._ids[each.instruction] if mirror else each.instruction
            for each, mirror in zip(trajectories, mirrored, strict=True)
        ]
        handedness = np.where(mirrored, -1, 1).repeat([each.states for each in trajectories])
        return instructions, Observations(joined_observations(trajectories), view_features, handedness)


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
