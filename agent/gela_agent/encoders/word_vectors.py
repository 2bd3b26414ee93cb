"""A vector for each word on its own, from a sentence encoder. Captions and instructions can then be compared."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from gela_agent.encoders.phrases import PhraseEncoder
from gela_core.cache import cached, map_arrays, save_arrays, stamps
from gela_envs.text import Vocabulary

_VERSION = 1
_SAMPLE = 4000  # of the model's own words, to learn their spread from
_SLACK = 0.05  # of the mean spread: directions in which words hardly differ are not blown up


@lru_cache(maxsize=2)
def word_vectors(model: str, words: tuple[str, ...]) -> np.ndarray:
    """(words, width), of unit length. They are whitened, since an encoder's raw vectors are all much alike."""

    def build(folder: Path) -> None:
        encode = PhraseEncoder(model)
        sample = encode(_whole_words(Vocabulary.load(model).tokens)[:_SAMPLE]).astype(float)
        _, spreads, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
        white = (encode(words) - sample.mean(axis=0)) @ (axes.T / (spreads + _SLACK * spreads.mean())) @ axes
        save_arrays(folder, {"vectors": (white / np.linalg.norm(white, axis=1, keepdims=True)).astype(np.float32)})

    local = stamps(sorted(Path(model).expanduser().glob("*.safetensors")))
    return np.array(map_arrays(cached("word-vectors", (_VERSION, model, local, words), build))["vectors"])


def _whole_words(tokens: Sequence[str]) -> list[str]:
    spelt = (token.lstrip("Ġ▁") for token in tokens)
    return [word for word in spelt if word.isalpha() and len(word) > 2]
