"""Which words tell of which leg of a flight, learned from a split's instructions and routes alone.

It is a hidden Markov model. An instruction goes through each leg's manoeuvre and then its cruise, in order, and may
leave any out. Each part draws its words from those of its topics, such as turning left or climbing. Expectation
maximisation finds every topic's words, so none is listed here.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit

from gela_core.cache import cached
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.phrases import FlightPhrase, PhraseRows
from gela_envs.aerial.teachers.corners import corners_between
from gela_envs.language.phrases import PHRASES_VERSION, noun_phrases

DOUBT = 0.02  # without it, the few wrong phrases would make most of an update's gradient

_WORD = re.compile(r"\w+|[^\w\s]")
_ANY, _CRUISE, _LEFT, _RIGHT, _UP, _DOWN, _START, _END = _TOPICS = range(8)
_TURN_RAD, _CLIMB_M = 0.3, 3.0  # the least that is worth a word
_ON_TOPIC = 5  # words of each of a part's topics, for one that may be any
_ROUNDS, _SMOOTHING, _TINY = 30, 0.01, 1e-100


class _RouteParts(NamedTuple):
    """A route in the parts that a text goes through: each leg's manoeuvre and cruise, and then the ending."""

    legs: list[tuple[int, int]]  # the steps at which each cruise begins and ends
    topics: np.ndarray  # (parts, topics) shares of its words
    left_out: np.ndarray  # (parts,) the chance that a writer says nothing of it


class LegAlignment(PhraseRows):
    """A guess at a phrase for each leg of a split's flights. It is learned once, and shared by every process."""

    def __init__(self, dataset: AerialDataset) -> None:
        key = (4, PHRASES_VERSION, dataset.key)
        super().__init__(cached("alignment", key, lambda folder: self.save(folder, _aligned(dataset))))

    def completing(self, episode: int, labels: list[FlightPhrase]) -> list[FlightPhrase]:
        """Returns the labels, and those of its own phrases that fit between them."""
        guesses = self.of(episode)
        return labels + [own for own in guesses if all(_before(own, each) or _before(each, own) for each in labels)]


def _aligned(dataset: AerialDataset) -> Iterator[list[FlightPhrase]]:
    """Yields each episode's phrases."""
    numbers: dict[str, int] = {}  # by word
    texts = [
        np.array([numbers.setdefault(word.lower(), len(numbers)) for word in _WORD.findall(text)], np.int64)
        for text in dataset.texts
    ]
    by_flight = [_route(dataset.flight(episode).reference) for episode in dataset.first_episodes]
    routes = [by_flight[flight] for flight in dataset.flights.tolist()]
    lexicon = _learn_lexicon(texts, routes, len(numbers))
    cruise_shares = lexicon[:, _CRUISE] / lexicon.sum(axis=1)
    for text, words, route in zip(dataset.texts, texts, routes, strict=True):
        chances = part_chances(lexicon[words] @ route.topics.T, route.left_out)
        parts = np.maximum.accumulate(chances.argmax(axis=1))
        yield list(_phrases(text, route.legs, parts, cruise_shares[words]))


def _learn_lexicon(texts: list[np.ndarray], routes: list[_RouteParts], vocabulary_size: int) -> np.ndarray:
    """Returns (words, topics): the chance of each word in each topic, by expectation maximisation."""
    lexicon = np.ones((vocabulary_size, len(_TOPICS)))
    for _ in range(_ROUNDS):
        counts = np.full_like(lexicon, _SMOOTHING)
        for words, route in zip(texts, routes, strict=True):
            fits = lexicon[words] @ route.topics.T
            np.add.at(counts, words, lexicon[words] * (part_chances(fits, route.left_out) / fits @ route.topics))
        counts[:, _ANY] = 1  # if it learned, it would take the commonest names from the cruises
        lexicon = counts / counts.sum(axis=0)
    return lexicon


def _phrases(text: str, legs: list[tuple[int, int]], parts: np.ndarray, worths: np.ndarray) -> Iterator[FlightPhrase]:
    """Yields the worthiest name among each cruise's words, since a pointer left to choose rests on "towards".

    `parts` has each word's part, and never falls. A cruise with no name keeps all its words.
    """
    starts, ends = np.array([each.span() for each in _WORD.finditer(text)], np.int64).reshape(-1, 2).T
    names = defaultdict[int, list[slice]](list)  # by part: the words of each name that reaches into it
    for start, end in noun_phrases(text):
        name = slice(*starts.searchsorted([start, end]))
        for part in set(parts[name].tolist()):
            names[part].append(name)
    for leg, steps in enumerate(legs):
        part = 2 * leg + 1
        cruise = slice(*parts.searchsorted([part, part + 1]))
        if cruise.start < cruise.stop:
            best = max(names[part], key=lambda name: worths[name].sum(), default=cruise)
            yield FlightPhrase((starts.item(best.start), ends.item(best.stop - 1)), steps)


def _before(first: FlightPhrase, second: FlightPhrase) -> bool:
    return first.steps[1] <= second.steps[0] and first.span[1] <= second.span[0]


def _route(reference: np.ndarray) -> _RouteParts:
    ground = reference[:, 0] + 1j * reference[:, 1]  # north + i · east
    heading = reference[0, 3]
    legs, topics, left_out = [], [], []
    for start, end in pairwise([0, *corners_between(reference.tolist())]):
        course = np.angle(ground[end] - ground[start])
        turn = math.remainder(course - heading, math.tau)
        climb = reference[start, 2] - reference[end, 2]
        heading = course
        done = {_LEFT: turn < -_TURN_RAD, _RIGHT: turn > _TURN_RAD, _UP: climb > _CLIMB_M, _DOWN: climb < -_CLIMB_M}
        manoeuvre = [topic for topic, true in (done | {_START: not start}).items() if true]
        topics += [manoeuvre, [_CRUISE]]
        left_out += [0.15 if manoeuvre else 0.8, 0.01]
        legs.append((start + int((ground[start + 1 :] != ground[start]).argmax()), end))
    shares = np.array([np.bincount([_ANY, *each * _ON_TOPIC], minlength=len(_TOPICS)) for each in [*topics, [_END]]])
    return _RouteParts(legs, shares / shares.sum(axis=1, keepdims=True), np.array([*left_out, 0.2]))


@njit(cache=True)
def part_chances(fits: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Returns the chance that each word tells of each part, by forward-backward. `fits` is (words, parts) too."""
    words, parts = fits.shape
    leave = min(parts / max(words, 1), 0.9)
    chances, belief = np.empty_like(fits), np.zeros(parts)
    for word in range(words):
        passing = 0.0 if word else 1.0
        for part in range(parts):
            arriving = belief[part] * (1 - leave) + passing * (1 - left_out[part])
            passing = passing * left_out[part] + belief[part] * leave
            belief[part] = arriving * fits[word, part] + _TINY
        belief /= belief.sum()
        chances[word] = belief
    future = np.zeros(parts)  # how well the later words fit, from each part
    for word in range(words - 1, -1, -1):
        passing = 1.0 if word == words - 1 else 0.0
        for part in range(parts - 1, -1, -1):
            staying = future[part]
            future[part] = staying * (1 - leave) + passing * leave + _TINY
            passing = passing * left_out[part] + staying * (1 - left_out[part])
        chances[word] *= future
        chances[word] /= chances[word].sum()
        future *= fits[word] / future.sum()
    return chances
