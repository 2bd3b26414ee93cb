"""What an episode's phrase labels say of a drone's state: which words it is following, and where their things lie."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.alignment import DOUBT, LegAlignment
from gela_envs.aerial.labels.phrases import FlightPhrase, Phrases
from gela_envs.contracts.world import Arrays
from gela_envs.language.vocabulary import Vocabulary
from gela_sim_bridge.simulator import FIELD_OF_VIEW_DEG

LANDMARKS_PER_LEG = 2  # a leg may name two things, such as those that the drone passes between
UNKNOWN, OUT_OF_SIGHT = -1.0, 2.0  # in place of a share of the frame's width

_HALF_VIEW_RAD = math.radians(FIELD_OF_VIEW_DEG) / 2
_EDGE_RAD, _BENEATH_M, _BESIDE_M = 0.2, 8.0, 20.0  # so near, part of a thing may show though its middle does not


class SplitTargets:
    """Makes each episode's `PhraseTargets` from a split's labels. The alignment guesses those that are missing."""

    def __init__(self, dataset: AerialDataset, vocabulary: Vocabulary, folder: str | Path | None) -> None:
        self._dataset, self._vocabulary = dataset, vocabulary
        self._labels = Phrases(dataset, folder)
        self._alignment = None if self._labels.whole else LegAlignment(dataset)

    def of(self, episode: int, tokens: int) -> "PhraseTargets":
        labels = self._labels.of(episode)
        if self._alignment:
            labels = self._alignment.completing(episode, labels)
        if self._labels.has_guesses:
            labels = told_in_order(labels)
        text = self._dataset.texts[episode]
        phrases = [(each, self._vocabulary.places(text, *each.span)) for each in labels]
        reference = self._dataset.flight(episode).reference
        return PhraseTargets(phrases, reference, tokens, guessed=self._labels.has_guesses or bool(self._alignment))


def told_in_order(phrases: list[FlightPhrase]) -> list[FlightPhrase]:
    """Returns the most phrases that the text has in the flight's order, since a pointer only moves forward."""
    chains: list[list[FlightPhrase]] = [[]]  # the longest that ends in each phrase
    for phrase in sorted(phrases, key=lambda each: each.span):
        fitting = (chain for chain in chains if not chain or chain[-1].steps[1] <= phrase.steps[1])
        chains.append([*max(fitting, key=len), phrase])
    return max(chains, key=len)


class PhraseTargets:
    """One episode's targets. A row of the reference path belongs to the phrase that the move into it headed for."""

    def __init__(
        self, phrases: Sequence[tuple[FlightPhrase, np.ndarray]], reference: np.ndarray, tokens: int, guessed: bool
    ) -> None:
        """Each phrase comes with its places among the instruction's ids."""
        legs: dict[tuple[int, int], list[tuple[FlightPhrase, np.ndarray]]] = {}
        for phrase, places in sorted(phrases, key=lambda each: each[0].steps[::-1]):
            if len(places):
                legs.setdefault(phrase.steps, []).append((phrase, places.clip(0, tokens - 1)))
        self._reference, self._guessed = reference, guessed
        self._words = np.empty((len(reference), 2), np.int32)
        self._middles = np.full((len(reference), LANDMARKS_PER_LEG), np.nan, complex)  # north + i · east
        self._detected = np.full((len(reference), LANDMARKS_PER_LEG), UNKNOWN)  # shares of the frame's width
        row = start = end = 0
        for (first, last), named in legs.items():
            places = np.concatenate([places for _, places in named])
            earlier_end = end
            start, end = places.min(), places.max() + 1
            self._words[row:] = min(earlier_end, start), end  # until it sets off, any words up to the phrase will do
            self._words[max(row, first) :] = start, end
            self._middles[row:] = np.nan
            for number, (phrase, _) in enumerate(named[:LANDMARKS_PER_LEG]):
                self._middles[row:, number] = complex(*np.mean(phrase.box, axis=0)[:2]) if phrase.box else np.nan
                for seen in (each for each in phrase.seen if each.step < len(reference)):
                    self._detected[seen.step, number] = (seen.box[0] + seen.box[2]) / 4
            row = last + 1
        self._words[row:] = start, tokens

    def at(self, rows: np.ndarray, poses: np.ndarray) -> Arrays:
        """Returns "words" (poses, 2), the tokens from and to, and "sights" (poses, LANDMARKS_PER_LEG).

        Sights are as `in_view` gives them. Where the words are guesses, "doubt" is how well any other word fits.
        """
        offsets = (self._middles[rows] - (poses[:, :1] + 1j * poses[:, 1:2])) * np.exp(-1j * poses[:, 3:])
        apart = poses - self._reference[rows]
        on_path = (np.abs(apart[:, :3]) < 0.1).all(axis=1, keepdims=True) & (np.cos(apart[:, 3:]) > math.cos(0.1))
        across = in_view(np.angle(offsets), np.abs(offsets))
        across = np.where((across == UNKNOWN) & on_path, self._detected[rows], across)
        doubt = {"doubt": np.full(len(rows), DOUBT, np.float32)} if self._guessed else {}
        return doubt | {"words": self._words[rows], "sights": across.astype(np.float32)}


def in_view(bearings: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns where things lie across the frame, as shares of its width; or OUT_OF_SIGHT, or UNKNOWN."""
    in_sight = (np.abs(bearings) < _HALF_VIEW_RAD) & (distances > _BENEATH_M)
    hidden = (np.abs(bearings) > _HALF_VIEW_RAD + _EDGE_RAD) & (distances > _BESIDE_M)
    return np.select([in_sight, hidden], [0.5 + np.tan(bearings) / math.tan(_HALF_VIEW_RAD) / 2, OUT_OF_SIGHT], UNKNOWN)
