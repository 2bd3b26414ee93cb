"""A vector for each word on its own, from a sentence encoder. Captions and instructions can then be compared."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gela_agent.encoders.words import PhraseEncoder, text_model_digest
from gela_core.cache import cached, map_arrays, save_arrays
from gela_envs.indoor.data.feature_files import declared_word_vectors
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.language.vocabulary import Vocabulary

_VERSION = 1
_SAMPLE = 4000  # of the model's own words, to learn their spread from
_SLACK = 0.05  # of the mean spread: directions in which words hardly differ are not blown up
_SAMPLED_PANORAMAS = 64
_LEAST_LEAD = 1.5  # in standard deviations of the cosine between unrelated vectors


def word_vectors(model: str, words: tuple[str, ...]) -> np.ndarray:
    """Returns unit vectors (words, width). They are whitened, since an encoder's raw vectors are all much alike."""

    def build(folder: Path) -> None:
        encode = PhraseEncoder(model)
        whitening = _whitening(model, encode)
        white = (encode(words) - whitening["mean"]) @ whitening["scaled_axes"] @ whitening["axes"]
        save_arrays(folder, {"vectors": (white / np.linalg.norm(white, axis=1, keepdims=True)).astype(np.float32)})

    folder = cached("word-vectors", (_VERSION, text_model_digest(model), words), build)
    return np.array(map_arrays(folder)["vectors"])


def _whitening(model: str, encode: PhraseEncoder) -> dict[str, np.ndarray]:
    """Returns the mean and the principal axes of the model's own words. They take seconds, so all texts share them."""

    def build(folder: Path) -> None:
        sample = encode(_whole_words(Vocabulary.load(model).tokens)[:_SAMPLE]).astype(float)
        mean = sample.mean(axis=0)
        _, spreads, axes = np.linalg.svd(sample - mean, full_matrices=False)
        scaled_axes = axes.T / (spreads + _SLACK * spreads.mean())
        save_arrays(folder, {"mean": mean, "scaled_axes": scaled_axes, "axes": axes})

    return map_arrays(cached("word-whitening", (_VERSION, text_model_digest(model)), build))


def token_vectors(model: str, vocabulary: Vocabulary) -> np.ndarray:
    """Returns a vector for each token. A piece of a word has that of its letters."""
    return word_vectors(model, tuple(token.lstrip("#Ġ▁") or token for token in vocabulary.tokens))


def in_word_space(features: FeatureTable, model: str, vocabulary: Vocabulary) -> bool:
    """Tells whether features are sums of that model's word vectors, so that their cosine with a word means something.

    A file of ours says so. Of any other it is measured, since an image model's features may be just as wide.
    """
    if (declared := declared_word_vectors(features.paths[0])) is not None:
        return declared == text_model_digest(model)
    vectors = token_vectors(model, vocabulary)
    return vectors.shape[1] == features.width and _lead_over_chance(features, vectors) > _LEAST_LEAD


def _lead_over_chance(features: FeatureTable, vectors: np.ndarray) -> float:
    """Returns how much nearer a view's nearest word is than it would be with the view's values shuffled."""
    rng = np.random.default_rng(0)
    views = features.panoramas(rng.integers(len(features), size=_SAMPLED_PANORAMAS)).reshape(-1, features.width)
    views /= np.linalg.norm(views, axis=1, keepdims=True).clip(min=1e-12)
    nearest, by_chance = ((each @ vectors.T).max(axis=1).mean() for each in (views, rng.permuted(views, axis=1)))
    return float((nearest - by_chance) * np.sqrt(features.width))


def _whole_words(tokens: Sequence[str]) -> list[str]:
    spelt = (token.lstrip("Ġ▁") for token in tokens)
    return [word for word in spelt if word.isalpha() and len(word) > 2]
