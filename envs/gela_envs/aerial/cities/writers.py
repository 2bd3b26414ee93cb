"""Writers' habits: the form of their verbs, how they join clauses, and what they add, skip or misspell."""

import re
from collections.abc import Callable
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

_DOUBLED = {"get", "set", "put", "stop", "drop", "dip", "cut", "spin", "pan", "skim", "slip", "spot", "begin"}
_PAST = {
    **{"take": "took", "go": "went", "fly": "flew", "rise": "rose", "get": "got", "come": "came", "leave": "left"},
    **{"make": "made", "keep": "kept", "sink": "sank", "lose": "lost", "hold": "held", "swing": "swung", "do": "did"},
    **{"bear": "bore", "spin": "spun", "hang": "hung", "find": "found", "bring": "brought", "lay": "laid", "be": "was"},
    **{"begin": "began", "carry": "carried", "set": "set", "put": "put", "cut": "cut"},
}
_ORDINARY = (". ", ". ", ". ", ", ", " and ", " and ", ", then ", ". Then ", " then ", ", and ", "; ", ". Next, ")


def _stem(verb: str) -> str:
    return verb + verb[-1] if verb in _DOUBLED else verb if verb == "be" else verb.removesuffix("e")


def _ongoing(verb: str) -> str:
    return _stem(verb) + "ing"


def _third_person(verb: str) -> str:
    return "is" if verb == "be" else re.sub(r"(?<=[lr])y$", "ie", re.sub(r"(o|ch|sh|ss)$", r"\1e", verb)) + "s"


def _past(verb: str) -> str:
    return _PAST.get(verb) or _stem(verb) + "ed"


class Writer(NamedTuple):
    joins: tuple[str, ...] = _ORDINARY  # between any two clauses, of one leg or of two. "#" counts them.
    form: Callable[[str], str] = str  # of a verb
    subjects: tuple[str, ...] = ("",)  # before a clause's verb
    # The rest are chances: for each leg,
    climbs: float = 0.5  # that a change of height is told
    figures: float = 0.03  # that it or a turn is given in numbers
    references: float = 0.25  # that it opens by looking back
    asides: float = 0.06
    # and for each word.
    slips: float = 0.004
    drops_articles: float = 0.01


WRITERS = {
    "plain": Writer(),
    "stepwise": Writer((". ", " and ", " and ", " and ", ". Now ", ". And then ", ". After that ", ". Finally, ")),
    "breathless": Writer((" ", " ", " then ", " and ", " and then ", ", "), slips=0.03, drops_articles=0.2),
    "terse": Writer((". ", ", ", ", ", "; ", " - ", " "), climbs=0.3, references=0.03, asides=0, drops_articles=0.8),
    "narrator": Writer((". ", ". ", " and ", " and ", ", ", ", then ", " before "), _ongoing),
    "observer": Writer(form=_third_person, subjects=("", "", "it ", "the drone ")),
    "guide": Writer(
        (*_ORDINARY, "! ", "... ", ". After that, ", ", where you ", ". From there ", ", so ", ". Afterwards ", ": "),
        subjects=("", "", "", "", "", "you ", "you will ", "you need to ", "you should ", "please ", "just ", "we "),
        references=0.5,
        asides=0.3,
    ),
    "surveyor": Writer(climbs=1.0, figures=0.7, asides=0),
}
# These write only for val_unseen.
UNSEEN_WRITERS = {
    "reporter": Writer(
        (". ", ", ", " and ", ". Later ", ", whereupon ", ". Soon "), _past, ("", "I ", "I "), slips=0.015
    ),
    "list maker": Writer((" #) ", " #) ", " & ", " -> ", " + "), references=0.1, drops_articles=0.4),
}


def misspelt(word: str, rng: Random) -> str:
    """Returns a word with a letter lost, doubled, changed or swapped, or with a stray mark after it."""
    at = rng.randrange(1, max(len(word) - 1, 2))
    before, letter, after = word[:at], word[at : at + 1], word[at + 1 :]
    slips = (after, 2 * letter + after, rng.choice(ascii_lowercase) + after, after[:1] + letter + after[1:])
    return before + rng.choice(slips) if len(word) > 3 and rng.random() < 0.7 else word + rng.choice(",.")
