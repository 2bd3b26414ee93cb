"""The phrases of a text that could name a landmark."""

import re
from functools import cache
from itertools import groupby
from typing import NamedTuple

from textblob.en import tag

# The tagger was made for newspapers, so it reads "exit bedroom" as a compound and "left" as a thing.
_MOTION = (
    "walk go head turn exit enter stop wait stand continue pass leave take make move veer bear keep follow proceed "
    "climb descend cross travel face start step reach get come see find look use stay be is are going walking facing "
    "heading turning passing entering exiting leading stopping standing waiting keeping located hanging sitting filled"
)
_GEOMETRY = (
    "left right straight forward forwards ahead past next near up down around back inside outside upstairs downstairs "
    "first second third last final other opposite same closest nearest farthest furthest far slight slightly sharp "
    "hard immediate very few couple several one two three four five six half halfway"
)
_NOT_LANDMARKS = (
    "end side sides front top bottom middle center centre way corner edge direction degrees feet foot meters time "
    "point spot set flight pair row part length rest destination u hand view background lot lots space "
    "level position place base section wall walls floor floors ceiling house home"
)
_BREAKS, _VAGUE = frozenset(f"{_MOTION} {_GEOMETRY}".split()), frozenset(_NOT_LANDMARKS.split())
_OPEN_CLASSES = ("NN", "JJ", "VB")
_ARTICLES = ("the", "a", "an")


class TextPhrase(NamedTuple):
    start: int  # characters from and to
    end: int
    words: tuple[str, ...]  # in lower case, with the head last

    @property
    def text(self) -> str:
        return " ".join(self.words)


@cache
def landmark_phrases(text: str) -> tuple[TextPhrase, ...]:
    """Runs of nouns and their modifiers. After an article, what is tagged as a verb counts too: "the living room"."""
    tokens = list(re.finditer(r"\w+|\S", text))
    words = [token[0].lower() for token in tokens]
    tags = [each for _, each in tag(" ".join(words), tokenize=False)] if words else []

    def is_content(index: int) -> bool:
        return words[index].isalpha() and tags[index].startswith(_OPEN_CLASSES) and words[index] not in _BREAKS

    found = []
    for content, indices in groupby(range(len(words)), is_content):
        run = list(indices)
        nouns = [index for index in run if tags[index].startswith("NN")]
        introduced = run[0] > 0 and words[run[0] - 1] in _ARTICLES
        if content and (nouns or introduced):
            first = run[0] if introduced else next(index for index in run if not tags[index].startswith("VB"))
            last = run[-1] if not nouns or (introduced and tags[run[-1]] in ("VB", "VBP")) else nouns[-1]
            if words[last] not in _VAGUE:
                found.append(TextPhrase(tokens[first].start(), tokens[last].end(), tuple(words[first : last + 1])))
    return tuple(found)
