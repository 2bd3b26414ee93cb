"""Grounding labels for people's directions: the names in a text that are those of places along its route."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.aerial.streets.flights import Passed, StreetFlight
from gela_envs.aerial.streets.sides import turning_steps
from gela_envs.language.phrases import may_name

_WORD = re.compile(r"[\w\u0300-\u036f]+(?:['’]\w+)?|&")  # an accent may be saved apart from its letter
_SAME_SPELLING, _LEAST_MISSPELT = 0.85, 5  # a likeness, for words of at least so many letters
_TOGETHER_M = 25.0
_PASSING_ROWS = 3  # a drone is on a name for so many steps before it passes the place


class _Word(NamedTuple):
    plain: str
    start: int
    end: int
    is_proper: bool  # it has a capital, and not for beginning a sentence


class _Match(NamedTuple):
    first: int  # of the text's words
    end: int
    share: float  # of the name's letters; 0 for a kind
    place: Passed


def named_places(text: str, flight: StreetFlight) -> list[tuple[tuple[int, int], Passed]]:
    """Returns the characters of each mention of a place that the flight sees, with the place, in the text's order.

    A mention is a whole name, or a part of one that is written with capitals, or a kind that only one place has.
    Of several places with one name, it means the one that is about as far along the route as it is along the text.
    """
    words = _words(text)
    kinds = Counter(place.kind for place in flight.places)
    matches = defaultdict[tuple[int, int], list[_Match]](list)
    for place in flight.places:
        for match in _matches(words, place, by_kind=kinds[place.kind] == 1):
            matches[match.first, match.end].append(match)

    def misfit(match: _Match) -> tuple[float, float]:
        return -match.share, abs(words[match.first].start / len(text) - match.place.at_m / max(flight.length_m, 1))

    taken: set[int] = set()
    found = []
    for first, end in sorted(matches, key=lambda span: span[0] - span[1]):
        if taken.isdisjoint(range(first, end)):
            taken.update(range(first, end))
            found.append(((words[first].start, words[end - 1].end), min(matches[first, end], key=misfit).place))
    return sorted(found, key=lambda each: each[0])


def name_labels(text: str, flight: StreetFlight) -> list[FlightPhrase]:
    """Returns a label for each mention of a place."""
    places = named_places(text, flight)
    return [FlightPhrase(span, _steps(place, flight), seen=flight.boxes(place), guessed=True) for span, place in places]


def _steps(place: Passed, flight: StreetFlight) -> tuple[int, int]:
    """Returns the steps that pass a place. Those near the goal, or near one junction, are told of in any order."""
    row = place.row
    near = [each for each in flight.junctions if abs(each.at_m - place.at_m) < _TOGETHER_M]
    turns = [each for each in near if each.turn]
    if flight.length_m - place.at_m < _TOGETHER_M / 2:
        row = flight.last_row
    elif turns:
        return turning_steps(turns[0])
    elif flight.length_m - place.at_m < _TOGETHER_M:
        row = flight.last_row
    elif near:
        row = near[0].row
    return max(row - _PASSING_ROWS, 0), row


def _matches(words: list[_Word], place: Passed, by_kind: bool) -> Iterator[_Match]:
    name = [word.plain for word in _words(place.name)]
    for first, end, letters in _runs(words, name):
        share = letters / sum(map(len, name))
        telling = [word for word in words[first:end] if may_name(word.plain)]
        is_whole = share == 1 and (telling or words[first].is_proper)
        has_capitals = telling and all(word.is_proper for word in telling)
        if is_whole or (has_capitals and _is_all_of_a_name(words, first, end, share)):
            yield _Match(first, end, share, place)
    if not by_kind:
        return
    kind = [word.plain for word in _words(place.kind)]
    for first, end, letters in _runs(words, kind):
        if letters == sum(map(len, kind)):
            yield _Match(first, end, 0.0, place)


def _is_all_of_a_name(words: list[_Word], first: int, end: int, share: float) -> bool:
    """Whether a run is most of the place's name, or else at least all of what the writer took for a name."""
    beside = words[max(first - 1, 0) : first] + words[end : end + 1]
    return share > 0.5 or not any(word.is_proper for word in beside)


def _runs(words: list[_Word], name: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yields each longest run of a text's words that is in a name too: from, to, and the name's letters in it."""
    for first in range(len(words)):
        for start in range(len(name)):
            length = 0
            for word, own in zip(words[first:], name[start:], strict=False):
                if not _alike(word.plain, own):
                    break
                length += 1
            if length:
                yield first, first + length, sum(map(len, name[start : start + length]))


@lru_cache(maxsize=2**16)
def _alike(word: str, other: str) -> bool:
    if word[0] != other[0] or min(len(word), len(other)) < _LEAST_MISSPELT:
        return word.removesuffix("s") == other.removesuffix("s")
    return SequenceMatcher(None, word, other).ratio() >= _SAME_SPELLING


def _words(text: str) -> list[_Word]:
    words = []
    for found in _WORD.finditer(text):
        letters = unicodedata.normalize("NFKD", found[0].replace("&", "and").casefold())
        begins_sentence = text[: found.start()].rstrip()[-1:] in ("", ".", "!", "?")
        is_proper = found[0] != found[0].lower() and not begins_sentence
        words.append(_Word("".join(filter(str.isalnum, letters)) or found[0], *found.span(), is_proper))
    return words
