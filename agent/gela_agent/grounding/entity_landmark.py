"""The GELA paper's three losses: a landmark's phrase (EPP), a phrase's box (LBP), and their alignment (ELSA)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.moments import MomentOutputs
from gela_agent.backbone.policy import Backbone
from gela_agent.devices import on_device
from gela_envs.contracts.landmarks import Sighting

GroundingLoss = Literal["epp", "lbp", "elsa"]
Form = Literal["paper", "code"]  # as the paper writes a loss, or as its released code computes it

_TEMPERATURE = 0.07
_TINY = 1e-7


def entity_landmark_losses(
    policy: Backbone,
    outputs: MomentOutputs,
    sightings: Sequence[Sighting],
    wanted: Sequence[GroundingLoss],
    form: Form,
    longest_text: int,
) -> dict[str, Tensor]:
    """Returns each wanted loss, summed over the sightings whose phrase the network reads."""
    heads, words, present, views = policy.heads, outputs.words, outputs.present, outputs.views()
    phrase = marked_words(outputs, [each.words for each in sightings])
    landmark = policy.tensor(np.array([np.isin(np.arange(views.shape[1]), each.views) for each in sightings]))
    losses = {}
    if "epp" in wanted:
        answer = heads.epp(masked_mean(views, landmark))
        if policy.config.embeds_word_positions:
            padding = (0, answer.shape[1] - words.shape[1])
            losses["epp"] = phrase_loss(answer, functional.pad(phrase, padding), functional.pad(present, padding), form)
        else:
            logits = (words @ answer[..., None])[..., 0] / answer.shape[1] ** 0.5
            losses["epp"] = phrase_loss(logits.masked_fill(~present, -torch.inf), phrase, present, form)
    if "lbp" in wanted:
        shares = heads.lbp(masked_mean(words, phrase)).sigmoid()
        corners = policy.tensor(np.array([each.box for each in sightings], np.float32))
        losses["lbp"] = box_loss(shares, corners, form, panoramic=policy.interface.eyes is None)
    if "elsa" in wanted:
        seen = functional.normalize(heads.elsa_views(views), dim=2)
        said = functional.normalize(heads.elsa_words(words), dim=2)
        from_views, from_words = alignment_loss(seen @ said.mT, landmark, phrase, present)
        if form == "code":
            from_views, from_words = from_views / views.shape[1], from_words / longest_text
        losses["elsa"] = (from_views + from_words) / 2
    return {name: rows @ phrase.any(dim=1).to(rows.dtype) for name, rows in losses.items()}


def marked_words(outputs: MomentOutputs, phrases: Sequence[np.ndarray]) -> Tensor:
    """Returns (moments, words), true at the positions of each moment's phrase."""
    positions = np.arange(outputs.words.shape[1])
    return on_device(np.array([np.isin(positions, each) for each in phrases]), outputs.words.device) & outputs.present


def masked_mean(tokens: Tensor, mask: Tensor) -> Tensor:
    """(rows, tokens, width) and (rows, tokens) to (rows, width)."""
    return (tokens * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)


def phrase_loss(logits: Tensor, phrase: Tensor, present: Tensor, form: Form) -> Tensor:
    """EPP: −Σ log softmax(logits) over the phrase. All three are (rows, places).

    The paper's form divides by the phrase's length, and leaves the places past the text out of the softmax.
    """
    if form == "paper":
        logits = logits.masked_fill(~present, -torch.inf)
    total = -logits.log_softmax(dim=1).masked_fill(~phrase, 0).sum(dim=1)
    return total / phrase.sum(dim=1).clamp(min=1) if form == "paper" else total


def box_loss(shares: Tensor, corners: Tensor, form: Form, panoramic: bool) -> Tensor:
    """LBP: smooth-L1 summed over centre and size, plus 1 − GIoU.

    `shares` (rows, 4) are a sigmoid's outputs, and `corners` the true boxes. The paper's form measures in shares
    of the picture. The code's doubles the outputs and measures in heights, and clamps corners to [0, 2].
    In a panorama the target is unwrapped, and moved by a whole turn if that brings it nearer.
    """
    low, high = corners[:, :2], corners[:, 2:]
    size = high - low + 2 * (high < low)
    centre = low + size / 2
    if panoramic:
        turns = ((2 * shares[:, :1].detach() - centre[:, :1]) / 2).round()
        centre = centre + functional.pad(2 * turns, (0, 1))
    target = torch.cat([centre, size], dim=1)
    if form == "paper":
        predicted, target = shares, torch.stack([target[:, ::2] / 2, target[:, 1::2]], dim=2).flatten(1)
    else:
        predicted = 2 * shares
    ours, theirs = _corners(predicted), _corners(target)
    if form == "code":  # but not on a side where the target lies beyond the seam
        ours = ours.clamp(theirs[:, :2].clamp(max=0).repeat(1, 2), theirs[:, 2:].clamp(min=2).repeat(1, 2))
    return functional.smooth_l1_loss(predicted, target, reduction="none").sum(dim=1) + 1 - _giou(ours, theirs)


def alignment_loss(similarity: Tensor, landmark: Tensor, phrase: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """ELSA's two directions, from cosines (rows, views, words) with A = cosine ÷ 0.07.

    The first is Σ over the landmark's views of logsumexp(A over the words) − mean(A over the phrase), and the
    second the same with views and words exchanged. Padding is never a negative.
    """
    scores = similarity / _TEMPERATURE
    to_words = scores.masked_fill(~present[:, None], -torch.inf).logsumexp(dim=2)
    from_views = to_words - masked_mean(scores.transpose(1, 2), phrase)
    from_words = scores.logsumexp(dim=1) - masked_mean(scores, landmark)
    return (from_views * landmark).sum(dim=1), (from_words * phrase).sum(dim=1)


def _corners(boxes: Tensor) -> Tensor:
    centre, size = boxes[:, :2], boxes[:, 2:]
    return torch.cat([centre - size / 2, centre + size / 2], dim=1)


def _giou(a: Tensor, b: Tensor) -> Tensor:
    """I/U − (C − U)/C: the intersection, the union, and the box that encloses both."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(dim=1)
        return width * height

    shared = area(a[:, :2].maximum(b[:, :2]), a[:, 2:].minimum(b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared + _TINY
    enclosing = area(a[:, :2].minimum(b[:, :2]), a[:, 2:].maximum(b[:, 2:])) + _TINY
    return shared / union - (enclosing - union) / enclosing
