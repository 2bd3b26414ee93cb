"""Advice on a flight's description, after the supplement's review rules. It goes by English words, and can err."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from gela_envs.aerial.actions import DOWN, FORWARD, TURN_LEFT, TURN_RIGHT, UP
from gela_envs.language.phrases import noun_phrases

_MOST_WORDS, _LEAST_WORDS = 300, 5
_LEAST_PLAIN = 0.3  # the share of its words that are `_PLAIN`; people's directions have over twice that
_LEAST_DISTINCT = 0.4  # among the first `_OPENING` words
_OPENING = 30
_NOTICEABLE_TURN, _NOTICEABLE_CLIMB = 3, 5  # moves: 45° and 10 m

_TRAVEL = (
    "fl[yi]|flew|go|goes|going|head|mov|continu|proceed|follow|pass|cross|travel|approach|reach|cruis|glid|drift|keep|"
    "make|trac|advanc|forward|straight|ahead|toward|along|over|get|come|arriv|carry|steer|navigat|aim"
)
_TURN = "turn|veer|rotat|bear|swing|steer|bank|yaw|spin|pivot"
_CLIMB = "ascen|climb|ris[ei]|rais|lift|up|elevat|high|altitude|height|gain|soar|top|above|over"
_DESCENT = "descen|down|low|drop|sink|div[ei]|altitude|height|land|los[ei]"
_ENDING = "stop|land|hover|halt|down|park|arriv|reach|finish|end|wait|settl|rest|stay|destination|goal|done|hold"
_PLAIN = (
    rf"(?:{_TRAVEL}|{_TURN}|{_CLIMB}|{_DESCENT}|{_ENDING}|tak|fac)\w*|\d+|left|right|the|an?|and|then|to|of|off|on|in|at|"
    "by|it|its|you|your|is|are|until|till|past|near|next|beside|between|front|side|there|that|with|from|after|before|now"
)
_SLIGHT = "slight|little|bit|soft|gentl|veer|bear|touch"
_BETWEEN = (
    r"(?:\s+(?:to|towards?|the|your|its|an?|back|again|nose|drone|\d+°?|degrees|sharp|hard|\w+ly|slight|little|bit))"
)
_SAID_TURN = re.compile(
    rf"\b(?:(?:{_TURN})\w*{_BETWEEN}*|(?:tak|mak|hang)\w*\s+(?:an?|another)(?:\s+\w+)?)\s+(left|right)\b"
    r"(?:\s+(?:slightly|gently|a little|a bit))?",
    re.IGNORECASE,
)
_SIDES = {TURN_LEFT: "left", TURN_RIGHT: "right"}


def review(text: str, moves: Sequence[int]) -> Iterator[str]:
    """What seems wrong with a description of these moves."""
    words = re.findall(r"\w+", text.lower())
    if len(words) > _MOST_WORDS:
        yield f"Write at most {_MOST_WORDS} words: policies read no more."
    elif len(words) < _LEAST_WORDS:
        yield "Say more: where to fly, what to look for, and where to stop."
    elif not _reads_as_directions(words):
        yield "This does not read as directions in English."
    else:
        yield from _against_the_flight(text, moves)
        if not noun_phrases(text):
            yield "Name a landmark, such as “the red tower”."
        last = [each for each in re.split(r"[.!?\n]+", text) if re.search(r"\w", each)][-1]
        if not (_has(last, _ENDING) or noun_phrases(last)):
            yield "End with where to stop or land, such as “Land beside the bridge”."


def _reads_as_directions(words: list[str]) -> bool:
    plain, opening = sum(bool(re.fullmatch(_PLAIN, word)) for word in words), words[:_OPENING]
    return plain >= _LEAST_PLAIN * len(words) and len(set(opening)) >= _LEAST_DISTINCT * len(opening)


def _against_the_flight(text: str, moves: Sequence[int]) -> Iterator[str]:
    turns = [(_SIDES[move], len(list(run))) for move, run in groupby(move for move in moves if move in _SIDES)]
    if wrong := _wrong_first_turn(text, moves) or _wrong_turn(text, turns):
        yield f"Check “{wrong}”: the drone does not turn that way there."
    if any(size >= _NOTICEABLE_TURN for _, size in turns) and not _has(text, f"{_TURN}|left|right|fac|around|corner"):
        yield "Say where the drone turns."
    if FORWARD in moves and not _has(text, _TRAVEL):
        yield "Say where the drone flies."
    across = [step for step, move in enumerate(moves) if move == FORWARD] or [0]
    on_the_way = moves[across[0] : across[-1]]  # taking off and landing go without saying
    made = {move for move, run in groupby(on_the_way) if len(list(run)) >= _NOTICEABLE_CLIMB}
    for move, verb, hints, claims in ((UP, "climb", _CLIMB, "climb|ascend"), (DOWN, "descend", _DESCENT, "descend")):
        if move in made and not _has(text, hints):
            yield f"Say where the drone {verb}s."
        if move not in moves and _has(text, claims):
            yield f"The drone does not {verb} in this flight."


def _wrong_first_turn(text: str, moves: Sequence[int]) -> str | None:
    """Returns the text's first turn, if both it and the flight turn before they set off, but opposite ways."""
    opening, found = list(takewhile(FORWARD.__ne__, moves)), _SAID_TURN.search(text)
    rightward = opening.count(TURN_RIGHT) - opening.count(TURN_LEFT)
    if not found or _has(text[: found.start()], _TRAVEL) or abs(rightward) < 2:
        return None
    return found[0] if (found[1].lower() == "right") != (rightward > 0) else None


def _wrong_turn(text: str, turns: list[tuple[str, int]]) -> str | None:
    """The first turn in the text that the flight has no match for, in order. A single 15° is only a slight turn."""
    said = [next(run) for _, run in groupby(_SAID_TURN.finditer(text), key=lambda found: found[1].lower())]
    noticeable = [side for side, _ in groupby(side for side, size in turns if size > 1)]
    if len(said) == len(noticeable) > 0 and said[0][1].lower() != noticeable[0] and not _has(said[0][0], _SLIGHT):
        return said[0][0]  # as many turns, but each the other way
    begun = 0
    for found in said:
        least = 1 if _has(found[0], _SLIGHT) else 2
        fits = [n for n, (side, size) in enumerate(turns) if n >= begun and side == found[1].lower() and size >= least]
        if not fits:
            return found[0]
        begun = fits[0] if len(said) <= len(turns) else 0  # or it tells of looks around, which discretising merges
    return None


def _has(text: str, stems: str) -> bool:
    return bool(re.search(rf"\b(?:{stems})", text, re.IGNORECASE))
