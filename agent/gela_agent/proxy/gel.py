"""GELA's proxy task, which draws labelled sightings for the three entity-landmark losses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from gela_agent.backbone.moments import Moment
from gela_agent.grounding.entity_landmark import Form, GroundingLoss, entity_landmark_losses
from gela_agent.proxy.tasks import ProxyTask, Sample, Walk, moments_of
from gela_envs.contracts.landmarks import Landmarks
from gela_envs.indoor.data.views import VIEW_HEADINGS, seen_from

BoxFrame = Literal["world", "agent"]


@dataclass(frozen=True)
class EntityGrounding(ProxyTask):
    """A sample's target is its sighting, and the length of the whole batch's longest text."""

    labels: Landmarks
    losses: tuple[GroundingLoss, ...]
    form: Form
    box_frame: BoxFrame

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        longest_text = max(len(trajectory.instruction) for trajectory, _ in walks)
        for trajectory, _ in walks:
            if sightings := self.labels.of(trajectory):
                seen = sightings[rng.integers(len(sightings))]
                if self.box_frame == "agent" and self.policy.interface.eyes is None:
                    facing = VIEW_HEADINGS[trajectory.observations["view_index"][seen.step]]
                    seen = seen._replace(box=seen_from(seen.box, facing))
                yield Sample([Moment(trajectory, trajectory.instruction, seen.step)], (seen, longest_text))

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        outputs = self.policy.outputs_at(moments_of(samples), every_view=True)
        sightings = [sample.target[0] for sample in samples]
        _, longest_text = samples[0].target
        return entity_landmark_losses(self.policy, outputs, sightings, self.losses, self.form, longest_text)
