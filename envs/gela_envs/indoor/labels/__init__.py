"""Grounding labels for walks: reading GEL-R2R's files, and making such labels from what is known along a path."""

from typing import Literal

VERSION = 2  # raise it whenever the labels change
Evidence = Literal["objects", "captions", "views"]
