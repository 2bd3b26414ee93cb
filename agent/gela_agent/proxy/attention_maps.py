"""Where GELA looks for a phrase, step by step along an episode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from gela_agent.backbone.moments import Moment
from gela_agent.backbone.policy import Backbone
from gela_agent.proxy.losses import Form
from gela_envs import Trajectory
from gela_envs.indoor.data.views import VIEWS

_MOMENTS = 32  # at a time


class AttentionMaps(NamedTuple):
    heat: np.ndarray  # (steps, phrases, views or patches), summing to 1; all 0 while a phrase is not being read
    boxes: np.ndarray | None  # (steps, phrases, 4) LBP's centre and size, x in [0, 2] and y in [0, 1]


@torch.no_grad()
def phrase_attention(
    policy: Backbone, trajectory: Trajectory, phrases: Sequence[np.ndarray], form: Form
) -> AttentionMaps:
    """`phrases` are places in the instruction. Attention is the last cross-modal layer's, averaged over its heads."""
    moments = [Moment(trajectory, trajectory.instruction, step) for step in range(trajectory.decisions)]
    heats, boxes = [], []
    for first in range(0, len(moments), _MOMENTS):
        inputs, fused = policy.eval().fuse(moments[first : first + _MOMENTS], attention=True)
        assert fused.attention is not None
        places = inputs.first_words[:, None] + np.arange(fused.words.shape[1])
        marked = policy.tensor(np.stack([np.isin(places, words) for words in phrases], axis=1)) & fused.present[:, None]
        shares = marked / marked.sum(dim=2, keepdim=True).clamp(min=1)  # (moments, phrases, words)
        across = fused.attention[0] if policy.words_see_views else fused.attention[1].transpose(1, 2)
        heat = shares @ across[:, :, inputs.views][:, :, :VIEWS].float()
        heats.append((heat / heat.sum(dim=2, keepdim=True).clamp(min=1e-12)).cpu().numpy())
        if policy.interface.proxy:
            boxes.append(policy.heads.lbp(shares @ fused.words).sigmoid().cpu().numpy())
    scale = (2, 1, 2, 1) if form == "paper" else 2
    return AttentionMaps(np.concatenate(heats), np.concatenate(boxes) * scale if boxes else None)
