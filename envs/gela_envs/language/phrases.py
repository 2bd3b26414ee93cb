"""Finding the phrases of a text that could name a landmark.

A phrase is a run of words that are neither grammar, nor motion, nor geometry. Those three kinds are few enough to
list, and any other word may be part of a name. So no tagger is needed, and no landmark is listed. A run of words with
capitals is a proper name, which counts as one word whatever it is made of.
"""

import re
from functools import lru_cache
from itertools import groupby

PHRASES_VERSION = 2  # raise it whenever the phrases change, so that the labels made from them are made again

_ARTICLES = ("the", "a", "an", "this", "that", "another")
_AFTER_A_VERB = frozenset(_ARTICLES) - {"that"}  # which more often follows a thing: "doors that lead out"
_PREPOSITIONS = (
    "to of on onto in into at by for from with without toward towards past through thru over under underneath above "
    "below beneath behind beside besides between near across along alongside around up down off out inside "
    "outside within beyond against among via about upon like"
)
_GRAMMAR = (
    "and or but so then than until till til untill when once where which what who while before after as if also again "
    "now just there here i we you your it its they them their these those some any all both each no not more most "
    "is are was were be been being has have had do does will would should can could s t ll re ve "
    "later soon prior even instead please except too almost nearly may might must"
)
_MOTION = (
    "walk go head turn exit enter stop wait stand continue pass leave take make move veer bear keep follow proceed "
    "climb descend ascend cross travel face start step reach get come see find look use stay fly land "
    "going walking facing heading turning passing entering exiting leading stopping standing waiting keeping "
    "flying moving continuing taking making using starting veering hanging sitting lying leads looks goes "
    "leaving reaching following gone"
)
_GEOMETRY = (
    "left right straight forward forwards ahead back away upstairs downstairs far slight sharp hard immediate very "
    "few couple several one two three four five six half halfway midway close parallel"
)
# A phrase that ends in one of these names a part or an amount of something, or the agent itself.
_NO_THING = (
    "end side sides front top bottom middle center centre way corner edge direction degree degrees feet foot meters "
    "metres time moment point spot set flight pair row part length rest destination u hand view background lot lots "
    "m km ft space level position place base section little bit drone"
)
_NOT_IN_A_NAME = frozenset([*_ARTICLES, *f"{_PREPOSITIONS} {_GRAMMAR} {_MOTION} {_GEOMETRY}".split()])
_MOTION_WORDS = frozenset(_MOTION.split())
_ALSO_THINGS = ("stop", "stand", "exit", "step", "walk", "pass", "face")
_BEFORE_A_VERB = ("", ".", "!", ";", "then", "you", "will", "should")
_STEERING = re.compile(r"\s+(left|right|(to|by) \d)")  # after a lone verb: "and swing left", "and rise to 10 m"
_VAGUE = frozenset(_NO_THING.split())
_TOKEN = re.compile(r"\w+(?:-\w+)*|\S")
_CAPITALISED = r"[A-Z]\w*(?:[-&'’.]\w+)*['’]?"
_PROPER = re.compile(rf"(?<![\w-]){_CAPITALISED}(?: (?:(?:of|of the|&|de|la|le) )?{_CAPITALISED})*")
_AFTER_A_SUBJECT = ("is", "are", "will", "should", "may", "might")
_SELECTOR = re.compile(r"\d\w*|first|second|third|next|last|final|other|opposite|same|(clos|near|farth|furth)est")
_NO_NOUN = re.compile(rf"\S{{3,}}(ed|ly|wards?)|round|looking|{_SELECTOR.pattern}")  # a phrase does not end in one
_MOST_WORDS = 5


def noun_phrases(text: str, selectors: bool = True) -> list[tuple[int, int]]:
    """Returns each phrase's characters, from and to, without its article: "white dining table".

    With `selectors`, a phrase keeps the words that pick it out of its like, as in "second bridge".
    """
    tokens = _tokens(text)
    words = [token[0].lower() for token in tokens]
    naming = [token.re is _PROPER or may_name(word) for token, word in zip(tokens, words, strict=True)]
    for place, word in enumerate(words):
        naming[place] = naming[place] or (word in _MOTION_WORDS and _is_in_a_name(words, place))
    if not selectors:
        naming = [may and not _SELECTOR.fullmatch(word) for may, word in zip(naming, words, strict=True)]
    padded = ["", *words, ""]
    found = []
    for is_name, places in groupby(range(len(words)), naming.__getitem__):
        run = list(places)
        before, after = padded[run[0]], padded[run[-1] + 2]
        steers = before in ("and", ",") and _STEERING.match(text, tokens[run[0]].end())
        is_noun = before in _ARTICLES or after in _AFTER_A_SUBJECT or tokens[run[0]].re is _PROPER
        is_verb = not is_noun and (after in _AFTER_A_VERB or before in _BEFORE_A_VERB or steers)
        heads = [
            each for each in run[:_MOST_WORDS] if tokens[each].re is _PROPER or not _NO_NOUN.fullmatch(words[each])
        ]
        if is_name and not is_verb and heads and words[heads[-1]] not in _VAGUE:
            found.append((tokens[run[0]].start(), tokens[heads[-1]].end()))
    return found


def _tokens(text: str) -> list[re.Match[str]]:
    """Returns a text's words and marks, with each proper name as one. A text that is mostly in capitals has none."""
    words = list(_TOKEN.finditer(text))
    if 2 * sum(word[0][0].isupper() for word in words) > sum(word[0][0].isalpha() for word in words):
        return words
    tokens: list[re.Match[str]] = []
    for word in words:
        if tokens and word.start() < tokens[-1].end():
            continue
        name = _PROPER.match(text, word.start())
        if not tokens or tokens[-1][0] in ".!?":  # here a capital may only begin the sentence
            is_proper = name and name.end() > word.end() and may_name(word[0].lower())
        else:
            is_proper = name and any(
                len(each) > 1 and may_name(each) for each in re.split(r"\W", name[0].lower().replace("&", ""))
            )
        tokens.append(name if name and is_proper else word)
    return tokens


def _is_in_a_name(words: list[str], place: int) -> bool:
    """Whether a word of motion is used as in "the sitting room", or as in "a bus stop"."""
    earlier, before, word, after = ["", "", *words, ""][place : place + 4]
    if word.endswith("ing"):
        return before in _ARTICLES and may_name(after)
    is_command = after in _ARTICLES or after in _GEOMETRY.split()
    return (
        earlier in ("a", "an") and may_name(before) and before not in _VAGUE and not is_command and word in _ALSO_THINGS
    )


@lru_cache(maxsize=2**15)
def may_name(word: str) -> bool:
    """Whether a word can be part of a name. One with hyphens can if each piece can: "high-rise", but not "u-turn"."""
    return all(piece.isalnum() and not piece.isdigit() and piece not in _NOT_IN_A_NAME for piece in word.split("-"))
