"""What an episode's phrase labels say of a drone's state: which words it is following, and where their things lie."""

import math
from collections.abc import Sequence

import numpy as np

from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.contracts.world import Arrays
from gela_sim_bridge.simulator import FIELD_OF_VIEW_DEG

SIGHTS = 2  # a leg may name two things, such as those that the drone passes between
UNKNOWN, OUT_OF_SIGHT = -1.0, 2.0  # in place of a share of the frame's width

_HALF_VIEW_RAD = math.radians(FIELD_OF_VIEW_DEG) / 2
_EDGE_RAD, _BENEATH_M, _BESIDE_M = 0.2, 8.0, 20.0  # so near, part of a thing may show though its middle does not


class PhraseTargets:
    """A row of the reference path belongs to the phrase that the move into it was heading for."""

    def __init__(self, phrases: Sequence[tuple[FlightPhrase, np.ndarray]], reference: np.ndarray, tokens: int) -> None:
        """Each phrase comes with its places among the instruction's ids."""
        legs: dict[tuple[int, int], list[tuple[FlightPhrase, np.ndarray]]] = {}
        for phrase, places in sorted(phrases, key=lambda each: each[0].steps[::-1]):
            if len(places):
                legs.setdefault(phrase.steps, []).append((phrase, places.clip(0, tokens - 1)))
        self._reference, self._words = reference, np.empty((len(reference), 2), np.int32)
        self._middles = np.full((len(reference), SIGHTS), np.nan, complex)  # north + i · east
        self._seen = np.full((len(reference), SIGHTS), UNKNOWN)
        row = start = end = 0
        for (first, last), named in legs.items():
            places, before = np.concatenate([places for _, places in named]), end
            start, end = places.min(), places.max() + 1
            self._words[row:] = min(before, start), end  # until it sets off, any words up to the phrase will do
            self._words[max(row, first) :], self._middles[row:] = (start, end), np.nan
            for number, (phrase, _) in enumerate(named[:SIGHTS]):
                self._middles[row:, number] = complex(*np.mean(phrase.box, axis=0)[:2]) if phrase.box else np.nan
                for seen in (each for each in phrase.seen if each.step < len(reference)):
                    self._seen[seen.step, number] = (seen.box[0] + seen.box[2]) / 4
            row = last + 1
        self._words[row:] = start, tokens

    def at(self, rows: np.ndarray, poses: np.ndarray) -> Arrays:
        """The "words" as (poses, 2) tokens from and to; and "sights" (poses, SIGHTS) as shares of the frame."""
        offsets = (self._middles[rows] - (poses[:, :1] + 1j * poses[:, 1:2])) * np.exp(-1j * poses[:, 3:])
        apart = poses - self._reference[rows]
        on_path = (np.abs(apart[:, :3]) < 0.1).all(axis=1, keepdims=True) & (np.cos(apart[:, 3:]) > math.cos(0.1))
        sights = in_view(np.angle(offsets), np.abs(offsets))
        sights = np.where((sights == UNKNOWN) & on_path, self._seen[rows], sights)
        return {"words": self._words[rows], "sights": sights.astype(np.float32)}


def in_view(bearings: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Where things lie across the frame, as shares of its width; or OUT_OF_SIGHT, or UNKNOWN."""
    in_sight = (np.abs(bearings) < _HALF_VIEW_RAD) & (distances > _BENEATH_M)
    hidden = (np.abs(bearings) > _HALF_VIEW_RAD + _EDGE_RAD) & (distances > _BESIDE_M)
    return np.select([in_sight, hidden], [0.5 + np.tan(bearings) / math.tan(_HALF_VIEW_RAD) / 2, OUT_OF_SIGHT], UNKNOWN)
