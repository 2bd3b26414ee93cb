"""NavGPT's files (Zhou et al.): a model's captions of each viewpoint, in eight directions and at three levels."""

from collections.abc import Iterator
from pathlib import Path

from gela_core import InputError
from gela_core.reading import read_json

DIRECTIONS = 8  # caption k looks along world heading 45°·k
LEVELS = ("down", "middle", "top")  # one line for each row of views


def read_captions(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each viewpoint's 24 captions, in lower case, ordered by direction and then level."""
    for viewpoint, directions in read_json(path, dict[str, list[str]], "a caption file").items():
        captions = []
        for text in directions:
            parts = (line.lower().partition(":") for line in text.splitlines())
            lines = {level.strip(): caption for level, _, caption in parts}
            captions += [lines[level] for level in LEVELS if level in lines]
        if len(directions) != DIRECTIONS or len(captions) != DIRECTIONS * len(LEVELS):
            raise InputError(
                f"{path}, viewpoint {viewpoint}: expected {DIRECTIONS} captions, each with the lines "
                "'down:', 'middle:' and 'top:'. Mend the entry."
            )
        yield viewpoint, captions
