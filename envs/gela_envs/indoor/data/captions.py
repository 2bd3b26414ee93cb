"""NavGPT's files (Zhou et al.): a model's captions of each viewpoint, in eight directions and at three levels."""

import re
from collections.abc import Iterator
from pathlib import Path

from gela_core import InputError
from gela_core.reading import read_json

DIRECTIONS = 8  # caption k looks along world heading 45°·k
LEVELS = ("down", "middle", "top")  # one line for each row of views
READABLE = "NavGPT's observations_list, observations_list_summarized or observations"

_HEADING = re.compile(r"^heading \d+ - \d+:", re.IGNORECASE | re.MULTILINE)  # before each direction in `observations`


def read_captions(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each viewpoint's 24 captions, in lower case, ordered by direction and then level."""
    entries = read_json(path, dict[str, list[str] | str], f"a caption file from {READABLE}")
    for viewpoint, entry in entries.items():
        where = f"{path}, viewpoint {viewpoint}"
        directions = _HEADING.split(entry)[1:] if isinstance(entry, str) else entry
        if isinstance(entry, str) and not directions:
            raise InputError(
                f"{where}: one text for the whole viewpoint, as in NavGPT's observations_summarized, does not say "
                f"which way things lie. Use {READABLE}."
            )
        captions = [caption for text in directions for caption in _by_level(text)]
        if len(directions) != DIRECTIONS or len(captions) != DIRECTIONS * len(LEVELS):
            raise InputError(
                f"{where}: expected {DIRECTIONS} captions, each either a sentence or the lines 'down:', 'middle:' "
                f"and 'top:'. Mend the entry, or use {READABLE}."
            )
        yield viewpoint, captions


def _by_level(text: str) -> list[str]:
    """Return one direction's captions. A sentence that names no level serves for all three."""
    parts = (line.lower().partition(":") for line in text.splitlines())
    lines = {level.strip(): caption for level, colon, caption in parts if colon}
    if captions := [lines[level] for level in LEVELS if level in lines]:
        return captions
    sentence = " ".join(text.lower().split())
    return [sentence] * len(LEVELS)
