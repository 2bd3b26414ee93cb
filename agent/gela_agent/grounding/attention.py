"""Where the acting network looks for a phrase: the report's maps, and the paper's Effective Attention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.moments import NO_VIEW, Moment, MomentOutputs
from gela_agent.backbone.policy import Backbone
from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.grounding.entity_landmark import Form, marked_words, masked_mean
from gela_envs import Trajectory
from gela_envs.contracts.landmarks import Sighting
from gela_envs.indoor.data.views import VIEWS

_MOMENTS = 32  # at a time
_FOLLOWED = 0.1  # a pointer is on a phrase while this much of its belief is


class AttentionMaps(NamedTuple):
    heat: np.ndarray  # (steps, phrases, views or patches), summing to 1; all 0 while a phrase is not being read
    boxes: np.ndarray | None  # (steps, phrases, 4) LBP's centre and size, x in [0, 2] and y in [0, 1]
    reversed: bool  # the heat is each view's attention to the phrase, since the words do not attend


@torch.no_grad()
def phrase_attention(
    policy: Backbone, trajectory: Trajectory, phrases: Sequence[np.ndarray], form: Form
) -> AttentionMaps:
    """Returns maps for each step of an episode. Each phrase is its positions in the instruction."""
    moments = [Moment(trajectory, trajectory.instruction, step) for step in range(trajectory.decisions)]
    views = np.arange(CELLS if policy.interface.eyes else VIEWS)
    heats, boxes = [], []
    for first in range(0, len(moments), _MOMENTS):
        some = moments[first : first + _MOMENTS]
        outputs = policy.eval().outputs_at(some, attention=True)
        marked = [marked_words(outputs, [words] * len(some)) for words in phrases]
        on_tokens = torch.stack([_attention_of(phrase, outputs) for phrase in marked], dim=1).cpu().numpy()
        heat = on_tokens @ (outputs.token_views[..., None] == views)
        heats.append(heat / heat.sum(axis=2, keepdims=True).clip(min=1e-12))
        if policy.interface.proxy:
            words = policy.outputs_at(some, every_view=True).words  # as the box head was trained
            said = torch.stack([masked_mean(words, phrase) for phrase in marked], dim=1)
            boxes.append(policy.heads.lbp(said).sigmoid().cpu().numpy())
    scale = (2, 1, 2, 1) if form == "paper" else 2
    is_reversed = outputs.attention is not None and outputs.attention.to_tokens is None
    return AttentionMaps(np.concatenate(heats), np.concatenate(boxes) * scale if boxes else None, is_reversed)


def effective_attention(policy: Backbone, moments: Sequence[Moment], sightings: Sequence[Sighting]) -> np.ndarray:
    """Returns (2, moments): the share of a phrase's attention that its landmark gets, and the other way round.

    The second is NaN where the network has no token for any of the landmark's views.
    """
    outputs = policy.outputs_at(moments, attention=True)
    assert outputs.attention is not None
    phrase = marked_words(outputs, [each.words for each in sightings])
    shows_it = np.array([np.isin(outputs.token_views[row], each.views) for row, each in enumerate(sightings)])
    landmark = on_device(shows_it, phrase.device)
    to_landmark = (_attention_of(phrase, outputs) * landmark).sum(dim=1)
    to_phrase = (masked_mean(outputs.attention.to_words.float(), landmark) * phrase).sum(dim=1)
    return np.stack([to_landmark.cpu().numpy(), np.where(shows_it.any(axis=1), to_phrase.cpu().numpy(), np.nan)])


def _attention_of(phrase: Tensor, outputs: MomentOutputs) -> Tensor:
    """Returns (moments, tokens). If words do not attend, the views share it by their own attention to the phrase."""
    attention = outputs.attention
    assert attention is not None
    if attention.to_tokens is None:
        is_view = on_device(outputs.token_views != NO_VIEW, phrase.device)
        received = masked_mean(attention.to_words.float().mT, phrase) * is_view
        return received / received.sum(dim=1, keepdim=True).clamp(min=1e-12)
    shares = masked_mean(attention.to_tokens.float(), phrase)
    if attention.followed is None:
        return shares
    return shares * ((attention.followed * phrase).sum(dim=1, keepdim=True) >= _FOLLOWED)
