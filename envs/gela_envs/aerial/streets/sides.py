"""The words "left" and "right" in people's directions: exchanging them, and finding those that tell of turns."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.aerial.streets.flights import Junction, StreetFlight
from gela_envs.language.pace import lead, log_fit

_SIDE = re.compile(r"\b(left|right)(?=(most|hand|s)?\b)", re.IGNORECASE)
# "Right" means "just" before a word of place or time, unless it is a direction to go in, or a side to be on.
_AS_JUST = re.compile(r"right\s+(after|before|past|away|next|in|as|when|t?here|outside|under|by|at|between)\b", re.I)
_BEFORE_A_SIDE = re.compile(
    r"\b(turn(ing)?|go|head|veer|bear|an?|another|the|your|on|sharp|slight|first|next)\s+$", re.I
)
_NEIGHBOUR = re.compile(r"\w+|[^\w\s]")
_ROUNDS, _SMOOTHING = 6, 1.0
_SPREAD = 0.3  # how far a turn's share of its text usually is from its share of the route
_UNTOLD = -3.0  # the log odds of a turn that no word tells of
_TURNING_ROWS = 6


class _SideWord(NamedTuple):
    span: tuple[int, int]
    side: str
    context: tuple[str, str]  # the words before and after it, each marked as which
    share: float  # of the text before it


def mirrored_text(text: str) -> str:
    """Exchanges left and right, except where "right" means "just", as in "stop right after it"."""

    def other(side: re.Match[str]) -> str:
        if _AS_JUST.match(text, side.start()) and not _BEFORE_A_SIDE.search(text[: side.start()]):
            return side[0]
        word = "left" if side[0].lower() == "right" else "right"
        return word.capitalize() if side[0][0].isupper() else word

    return _SIDE.sub(other, text)


def turn_labels(texts: Sequence[str], flights: Sequence[StreetFlight]) -> list[list[FlightPhrase]]:
    """Returns a guess at the word for each of each flight's turns.

    Most of a text's sides say where something is. Which neighbours mark a turn's is learned from the texts themselves,
    by matching them with their turns in order, and counting, in rounds.
    """
    words = [_side_words(text) for text in texts]
    seen = Counter(context for own in words for word in own for context in word.context)
    odds = dict.fromkeys(seen, 0.0)
    for _ in range(_ROUNDS):
        matches = [_matched(own, flight, odds) for own, flight in zip(words, flights, strict=True)]
        chosen = Counter(context for own in matches for word, _ in own for context in word.context)
        odds = {each: math.log((chosen[each] + _SMOOTHING) / (seen[each] - chosen[each] + _SMOOTHING)) for each in seen}
    return [[FlightPhrase(word.span, turning_steps(turn), guessed=True) for word, turn in own] for own in matches]


def turning_steps(turn: Junction) -> tuple[int, int]:
    return max(turn.row - _TURNING_ROWS, 0), turn.row


def _side_words(text: str) -> list[_SideWord]:
    words = []
    for side in _SIDE.finditer(text):
        before = _NEIGHBOUR.findall(text[: side.start()].lower()) or [""]
        after = _NEIGHBOUR.findall(text[side.end() :].lower()) or [""]
        context = f"{before[-1]} _", f"_ {after[0]}"
        words.append(_SideWord(side.span(), side[0].lower(), context, side.start() / len(text)))
    return words


def _matched(words: list[_SideWord], flight: StreetFlight, odds: dict[str, float]) -> list[tuple[_SideWord, Junction]]:
    """Returns the likeliest pairs of a word and a turn to that side, with both in order."""
    # For each number of words: the best score of the turns so far among so many, and its pairs.
    best: list[tuple[float, list]] = [(0.0, [])] * (len(words) + 1)
    for turn in (each for each in flight.junctions if each.turn):
        earlier, best = best, [(best[0][0] + _UNTOLD, [])]
        for count, word in enumerate(words):
            choices = [best[-1], (earlier[count + 1][0] + _UNTOLD, earlier[count + 1][1])]
            if word.side == turn.turn:
                pace = log_fit(lead(turn.at_m / max(flight.length_m, 1), word.share, _SPREAD))
                score = earlier[count][0] + sum(odds[each] for each in word.context) + pace
                choices.append((score, [*earlier[count][1], (word, turn)]))
            best.append(max(choices, key=lambda choice: choice[0]))
    return best[-1][1]
