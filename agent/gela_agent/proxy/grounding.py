"""GELA's task: from one pass, a landmark's phrase (EPP), a phrase's box (LBP), and their alignment (ELSA)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.moments import Fused, Inputs, Moment
from gela_agent.backbone.policy import Backbone
from gela_agent.devices import on_device
from gela_agent.proxy.losses import Form, alignment_loss, box_loss, masked_mean, phrase_loss
from gela_agent.proxy.tasks import ProxyTask, Sample, Walk, moments_of
from gela_envs.contracts.landmarks import Landmarks, Sighting
from gela_envs.indoor.data.boxes import seen_from
from gela_envs.indoor.data.views import VIEW_HEADINGS

GroundingLoss = Literal["epp", "lbp", "elsa"]
BoxFrame = Literal["world", "agent"]


class _Target(NamedTuple):
    sighting: Sighting
    longest_text: int  # in the whole batch


@dataclass(frozen=True)
class EntityGrounding(ProxyTask):
    labels: Landmarks
    losses: tuple[GroundingLoss, ...]
    form: Form
    box_frame: BoxFrame

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        longest = max(len(trajectory.instruction) for trajectory, _ in walks)
        for trajectory, _ in walks:
            if sightings := self.labels.of(trajectory):
                seen = sightings[rng.integers(len(sightings))]
                if self.box_frame == "agent" and self._panoramic:
                    facing = VIEW_HEADINGS[trajectory.observations["view_index"][seen.step]]
                    seen = seen._replace(box=seen_from(seen.box, facing))
                yield Sample([Moment(trajectory, trajectory.instruction, seen.step)], _Target(seen, longest))

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        policy, sightings = self.policy, [sample.target.sighting for sample in samples]
        inputs, fused = policy.fuse(moments_of(samples))
        views, (phrase, landmark) = fused.vision[:, inputs.views], _masks(inputs, fused, sightings)
        found = {}
        if "epp" in self.losses:
            found["epp"] = self._phrase_loss(policy.heads.epp(masked_mean(views, landmark)), fused, phrase)
        if "lbp" in self.losses:
            shares = policy.heads.lbp(masked_mean(fused.words, phrase)).sigmoid()
            corners = policy.tensor(np.array([sighting.box for sighting in sightings], np.float32))
            found["lbp"] = box_loss(shares, corners, self.form, self._panoramic)
        if "elsa" in self.losses:
            seen = functional.normalize(policy.heads.elsa_views(views), dim=2)
            said = functional.normalize(policy.heads.elsa_words(fused.words), dim=2)
            from_views, from_words = alignment_loss(seen @ said.transpose(1, 2), landmark, phrase, fused.present)
            if self.form == "code":
                from_views, from_words = from_views / views.shape[1], from_words / samples[0].target.longest_text
            found["elsa"] = (from_views + from_words) / 2
        return {name: rows @ phrase.any(dim=1).to(rows.dtype) for name, rows in found.items()}

    def _phrase_loss(self, answer: Tensor, fused: Fused, phrase: Tensor) -> Tensor:
        if not self.policy.config.words_know_places:
            logits = (fused.words @ answer[..., None])[..., 0] / answer.shape[1] ** 0.5
            return phrase_loss(logits.masked_fill(~fused.present, -torch.inf), phrase, fused.present, self.form)
        phrase, present = (
            functional.pad(mask, (0, answer.shape[1] - mask.shape[1])) for mask in (phrase, fused.present)
        )
        return phrase_loss(answer, phrase, present, self.form)

    @property
    def _panoramic(self) -> bool:
        return self.policy.interface.eyes is None


def effective_attention(policy: Backbone, moments: Sequence[Moment], sightings: Sequence[Sighting]) -> np.ndarray:
    """(2, moments): the share of a phrase's attention that its landmark gets, and the other way round.

    Attention is the last cross-modal layer's, averaged over its heads and over the marked tokens.
    """
    inputs, fused = policy.fuse(moments, attention=True)
    assert fused.attention is not None
    to_views, to_words = fused.attention[0][:, :, inputs.views], fused.attention[1][:, inputs.views]
    phrase, landmark = _masks(inputs, fused, sightings)
    shares = masked_mean(to_views, phrase) * landmark, masked_mean(to_words, landmark) * phrase
    return torch.stack([share.sum(dim=1) for share in shares]).float().cpu().numpy()


def _masks(inputs: Inputs, fused: Fused, sightings: Sequence[Sighting]) -> tuple[Tensor, Tensor]:
    """The phrase's is empty if a drone that reads leg by leg is not reading it."""
    places = inputs.first_words[:, None] + np.arange(fused.words.shape[1])
    phrase, landmark = np.zeros(places.shape, bool), np.zeros(fused.vision[:, inputs.views].shape[:2], bool)
    for row, sighting in enumerate(sightings):
        phrase[row], landmark[row, sighting.views] = (places[row, :, None] == sighting.words).any(axis=1), True
    device = fused.words.device
    return on_device(phrase, device) & fused.present, on_device(landmark, device)
