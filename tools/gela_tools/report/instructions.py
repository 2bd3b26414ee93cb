"""An episode's instruction as a page shows it: its text, its phrases, and where a GELA policy looks for them."""

from typing import Any, NamedTuple

import numpy as np

from gela_agent.backbone.policy import Backbone
from gela_agent.grounding.attention import phrase_attention
from gela_envs import Trajectory
from gela_envs.indoor.data.views import VIEW_HEADINGS
from gela_envs.language.phrases import noun_phrases
from gela_tools.report.entries import Entry

_MOST_PHRASES = 16
LONGEST_SHOWN = 10_000  # characters; the 512 tokens that BERT can read are about a quarter of that


class Excerpt(NamedTuple):
    shown: str  # with a note of what is left out, if anything is
    start: int  # the instruction's characters that it has, from and to
    end: int
    shift: int  # added to a character's place in the instruction, it gives the place in `shown`


def excerpt(text: str, keeps_end: bool) -> Excerpt:
    """Returns all of a text, or of a very long one the side that a policy reads."""
    left_out = len(text) - LONGEST_SHOWN
    if left_out <= 0:
        return Excerpt(text, start=0, end=len(text), shift=0)
    note = f" [{left_out:,} characters are not shown] "
    if keeps_end:
        return Excerpt(note + text[left_out:], start=left_out, end=len(text), shift=len(note) - left_out)
    return Excerpt(text[:LONGEST_SHOWN] + note, start=0, end=LONGEST_SHOWN, shift=0)


def attention_maps(entry: Entry, trajectory: Trajectory) -> dict[str, Any]:
    """By step and phrase. Heat is in percent of its peak. A peak is its view or patch and its share of the attention,
    or None while the phrase is not being read. A box is its centre and size, as shares of the frame or of a panorama
    from heading 0.
    """
    policy = entry.policy
    if not (isinstance(policy, Backbone) and (phrases := _phrases(entry, trajectory))):
        return {}
    taught = entry.pretraining
    heat, boxes, is_reversed = phrase_attention(policy, trajectory, list(phrases.values()), taught.form)
    if boxes is not None:
        if "view_index" in trajectory.observations and taught.box_frame == "agent":
            facing = VIEW_HEADINGS[trajectory.observations["view_index"][: trajectory.decisions]]
            boxes[..., 0] = (boxes[..., 0] - 1 + facing[:, None] / np.pi) % 2
        boxes = (boxes / (2, 1, 2, 1)).round(3)
    has_boxes = boxes is not None and "lbp" in taught.grounding and taught.gel
    return {
        "phrases": list(phrases),
        "heat": np.rint(100 * heat / heat.max(axis=2, keepdims=True).clip(min=1e-12)).astype(int).tolist(),
        "peaks": [[_peak(shares) for shares in step] for step in heat],
        "boxes": boxes.tolist() if boxes is not None and has_boxes else None,
        "assumed": entry.run is None,  # how its boxes are meant
        "grid": policy.interface.eyes.grid if policy.interface.eyes else None,
        "reversed": is_reversed,
    }


def _peak(shares: np.ndarray) -> tuple[int, float] | None:
    """It is found before any rounding, which would make many views tie."""
    return (int(shares.argmax()), round(float(shares.max()), 3)) if shares.any() else None


def _phrases(entry: Entry, trajectory: Trajectory) -> dict[tuple[int, int], np.ndarray]:
    """For each phrase that the policy reads: its characters on the page, from and to, and its places among the ids."""
    text, keeps_end, count = trajectory.text, entry.task.keeps_text_end, len(trajectory.instruction)
    spans = entry.vocabulary.spans(text)
    starts, ends = np.array(spans[-count:] if keeps_end else spans[:count]).T
    page = excerpt(text, keeps_end)
    first, last = max(starts[0], page.start), min(ends.max(), page.end)
    found: dict[tuple[int, int], np.ndarray] = {}
    for start, end in noun_phrases(text):
        if end > last or len(found) == _MOST_PHRASES:
            break
        if start < first:
            continue
        places = np.flatnonzero((np.maximum(starts, start) < ends) & (ends <= end))
        if len(places):
            found[start + page.shift, end + page.shift] = places
    return found
