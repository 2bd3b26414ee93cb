"""Grounding labels with no annotators: an instruction's phrases, matched with what is known to be along its path."""

from typing import Literal

VERSION = 1  # raise it whenever the labels change
Evidence = Literal["objects", "captions", "views"]
