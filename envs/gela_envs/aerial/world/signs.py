"""The signs that a drone reads, as arrays of its observation."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from gela_envs.contracts.world import Arrays
from gela_envs.language.vocabulary import Vocabulary
from gela_sim_bridge.simulator import FIELD_OF_VIEW_DEG, SIGN_RANGE_M, Sign

MOST_SIGNS = 16  # the nearest
NAME_TOKENS, KIND_TOKENS = 8, 4
SIGN_NAMES, SIGN_KINDS, SIGN_PLACES = "sign_name", "sign_kind", "sign_place"


def sign_spaces(vocabulary_size: int) -> dict[str, spaces.Space]:
    """Names and kinds are token ids, and a place is a bearing and a distance. Rows that hold no sign are zeros."""
    least = np.full((MOST_SIGNS, 2), (-math.pi, 0), np.float32)
    most = np.full((MOST_SIGNS, 2), (math.pi, SIGN_RANGE_M), np.float32)
    return {
        SIGN_NAMES: spaces.Box(0, vocabulary_size - 1, (MOST_SIGNS, NAME_TOKENS), np.int32),
        SIGN_KINDS: spaces.Box(0, vocabulary_size - 1, (MOST_SIGNS, KIND_TOKENS), np.int32),
        SIGN_PLACES: spaces.Box(least, most),
    }


def no_signs(agents: int) -> Arrays:
    return {
        SIGN_NAMES: np.zeros((agents, MOST_SIGNS, NAME_TOKENS), np.int32),
        SIGN_KINDS: np.zeros((agents, MOST_SIGNS, KIND_TOKENS), np.int32),
        SIGN_PLACES: np.zeros((agents, MOST_SIGNS, 2), np.float32),
    }


def names_in_frame(signs: Sequence[Sign]) -> list[tuple[str, float]]:
    """Returns what the signs in the camera's view say, each with a share of the frame's width, from the left."""
    half_width = math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)
    ahead = [sign for sign in signs if abs(sign.bearing_rad) < math.radians(FIELD_OF_VIEW_DEG) / 2]
    return [(sign.name or sign.kind, 0.5 + math.tan(sign.bearing_rad) / half_width / 2) for sign in ahead]


class SignEncoder:
    """Writes signs in an instruction's own tokens, so that a name has the same ids in both."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._ids: dict[str, np.ndarray] = {}  # by text

    def __call__(self, seen: Sequence[Sequence[Sign]]) -> Arrays:
        arrays = no_signs(len(seen))
        for agent, signs in enumerate(seen):
            if nearest := signs[:MOST_SIGNS]:
                rows = agent, slice(len(nearest))
                arrays[SIGN_NAMES][rows] = [self._encoded(sign.name) for sign in nearest]
                arrays[SIGN_KINDS][rows] = [self._encoded(sign.kind)[:KIND_TOKENS] for sign in nearest]
                arrays[SIGN_PLACES][rows] = [(sign.bearing_rad, sign.distance_m) for sign in nearest]
        return arrays

    def _encoded(self, text: str) -> np.ndarray:
        if text not in self._ids:
            (ids,) = self._vocabulary.encode([text])
            places = self._vocabulary.places(text, 0, len(text))[:NAME_TOKENS]  # which leaves out [CLS] and [SEP]
            self._ids[text] = np.pad(np.array(ids)[places], (0, NAME_TOKENS - len(places)))
        return self._ids[text]
