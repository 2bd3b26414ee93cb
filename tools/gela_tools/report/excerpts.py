"""The part of an instruction that a page shows."""

from typing import NamedTuple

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
