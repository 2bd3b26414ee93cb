"""Vocabularies, BERT's, AerialVLN's and other models': loading one, making one from a corpus, and encoding with it."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from numba import njit
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from gela_core import InputError
from gela_core.identity.digests import Stamp
from gela_core.reading import read_bytes, text_lines
from gela_envs.language.hub import model_file

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
AERIAL_SPECIAL_TOKENS = ("<PAD>", "<UNK>")
TURN_BREAK = "\x1e"  # ASCII's record separator, between a dialog's turns; it is encoded as [SEP]

_LIMIT_BYTES = 50 * 10**6  # of a vocabulary; multilingual BERT's takes one
_NOT_A_SPACE = re.compile(r"\S")
_DRIFT = 200  # characters by which composing accents may have moved a word
Truncation = Literal["keep_ends", "hamt"]


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """Tokens in id order. Id 0 is padding."""

    tokens: tuple[str, ...]
    model: str | None = None  # whose tokenizer.json cuts texts, where that is not done as BERT or AerialVLN does it

    @classmethod
    def load(cls, source: str | Path) -> "Vocabulary":
        """Read a `vocab.txt`, or else a `tokenizer.json`: the file, a folder's, or a Hugging Face hub model's."""
        path = Path(source)
        if path.suffix.lower() not in (".txt", ".json") and not path.is_file():
            path = _tokens_file(str(source))
        if path.suffix.lower() == ".json":
            model = str(Path(source).absolute()) if Path(source).exists() else str(source)
            return cls(_model_tokens(_model_tokenizer(model), model), model)
        lines = "\n".join(line.strip(" \t") for _, line in text_lines(path, "a vocabulary", _LIMIT_BYTES))
        tokens = tuple(lines.rstrip("\n").split("\n"))
        needed = AERIAL_SPECIAL_TOKENS if tokens[0] == "<PAD>" else SPECIAL_TOKENS[:4]
        if tokens[0] != needed[0] or not set(needed) <= set(tokens):
            raise InputError(
                f"{path} is not a vocabulary. BERT's has [PAD] on line 1, and [UNK], [CLS] and [SEP]; "
                "AerialVLN's has <PAD> on line 1, and <UNK>."
            )
        return cls(tokens)

    @classmethod
    def from_corpus(cls, texts: Iterable[str], min_count: int = 3, marks: bool = False) -> "Vocabulary":
        """Returns the lower-cased words that occur at least `min_count` times, commonest first.

        Accents are dropped, unless `marks`: in Hindi and Telugu they are the vowels.
        """
        normalizer = normalizers.BertNormalizer(strip_accents=not marks, lowercase=True)
        splitter = pre_tokenizers.BertPreTokenizer()
        cleaned = (normalizer.normalize_str(text.replace(TURN_BREAK, " ")) for text in texts)
        counts = Counter(word for text in cleaned for word, _ in splitter.pre_tokenize_str(text))
        return cls(SPECIAL_TOKENS + tuple(word for word, n in counts.most_common() if n >= min_count))

    @classmethod
    def from_aerial_corpus(cls, texts: Iterable[str]) -> "Vocabulary":
        """Returns every word, commonest first, as AerialVLN makes its train_vocab.txt."""
        counts = Counter(word for text in texts for word in aerial_words(text))
        return cls(AERIAL_SPECIAL_TOKENS + tuple(word for word, _ in counts.most_common()))

    @property
    def is_bert(self) -> bool:
        return self.tokens[0] == "[PAD]" and not self.model

    @property
    def has_ends(self) -> bool:
        """Whether a text's ids begin and end with tokens of their own, such as [CLS] and [SEP]."""
        return self.is_bert or bool(self.model)

    @property
    def content(self) -> object:
        """All that decides a text's ids, wherever its files are."""
        return self.tokens, self.tokenizer.to_str() if self.model else None

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def words(self, ids: Iterable[int]) -> list[str]:
        """Returns the words that ids spell, with their pieces joined."""
        return " ".join(self.tokens[each] for each in ids).replace(" ##", "").split()

    def word_numbers(self, ids: Iterable[int]) -> np.ndarray:
        """Returns the number of the word that each id is a piece of."""
        return np.cumsum([not self.tokens[each].startswith("##") for each in ids])

    def places(self, text: str, start: int, end: int) -> np.ndarray:
        """Returns where the whole words of `text[start:end]` are among the text's ids."""
        if self.has_ends:
            return np.flatnonzero([max(start, first) < until <= end for first, until in self.spans(text)])
        return len(aerial_words(text[:start])) + np.arange(len(aerial_words(text[start:end])))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Returns the characters, from and to, of each of the text's ids. Those of [CLS] and [SEP] are empty."""
        if self.model:  # T5 has no token before a text, only one after it
            offsets = self.tokenizer.encode(text.replace(TURN_BREAK, " ")).offsets
            return offsets[:-1] + [(len(text), len(text)) if each == (0, 0) else each for each in offsets[-1:]]
        if self.is_bert:
            found, before = [(0, 0)], 0
            for turn in text.split(TURN_BREAK):
                found += [(before + start, before + end) for start, end in self.tokenizer.encode(turn).offsets]
                found.append((before + len(turn), before + len(turn)))
                before += len(turn) + len(TURN_BREAK)
            return found
        return _aerial_spans(text)

    def unknown_words(self, text: str) -> list[str]:
        (ids,) = self.encode([text])
        unknown = [self.ids.get(each) for each in ("<UNK>", "[UNK]", "<unk>")]
        spelt = [text[slice(*span)] for span in self.spans(text)] if self.has_ends else aerial_words(text)
        words = (word for each, word in zip(ids, spelt, strict=False) if each in unknown)
        return list(dict.fromkeys(word for word in words if any(map(str.isalnum, word))))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer, or a WordPiece one that adds no tokens and keeps case and marks if its own do."""
        if self.model:
            if _model_tokens(own := _model_tokenizer(self.model), self.model) != self.tokens:
                raise InputError(f"{self.model} now has other tokens than the policy knows. Restore its tokenizer.")
            return own
        marked = any(unicodedata.category(letter) == "Mn" for letter in set("".join(self.tokens)))
        cased = any(token.isascii() and token.isalpha() and not token.islower() for token in self.tokens)
        tokenizer = Tokenizer(models.WordPiece(self.ids, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=not (cased or marked), lowercase=not cased)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return tokenizer

    def as_the_models(self, ids: np.ndarray) -> np.ndarray:
        """Returns ids as the tokenizer's model numbers them, or the reverse: padding changes places with 0."""
        padding = self.tokenizer.token_to_id(self.tokens[0]) or 0
        return np.select([ids == 0, ids == padding], [padding, 0], ids).astype(np.int64)

    def encode(self, texts: Iterable[str]) -> Iterable[list[int]]:
        """Yields the ids of "[CLS] text [SEP]" for each text. A dialog has one more [SEP] after each turn.

        AerialVLN's vocabularies have no such tokens. There, an empty text is one unknown word.
        """
        if self.model:
            pieces = (self.tokenizer.encode(text.replace(TURN_BREAK, " ")).ids for text in texts)
            yield from (self.as_the_models(np.array(ids)).tolist() for ids in pieces)
            return
        if not self.is_bert:
            unknown = self.ids["<UNK>"]
            yield from ([self.ids.get(word, unknown) for word in aerial_words(text)] or [unknown] for text in texts)
            return
        for text in texts:
            ids = [self.ids["[CLS]"]]
            for turn in text.split(TURN_BREAK):
                ids += [*self.tokenizer.encode(turn).ids, self.ids["[SEP]"]]
            yield ids


NO_WORDS = Vocabulary(SPECIAL_TOKENS)  # for work that reads no ids, and so should download nothing


def _tokens_file(model: str) -> Path:
    """Returns a model's vocab.txt, or its tokenizer.json if it has none or cuts texts its own way, as MPNet does."""
    try:
        path = model_file(model, "vocab.txt")
    except InputError as error:
        try:
            return model_file(model, "tokenizer.json")
        except InputError:
            raise error from None
    mpnets = read_bytes(path, "a vocabulary", _LIMIT_BYTES).startswith(b"<s>")
    return model_file(model, "tokenizer.json") if mpnets else path


def _model_tokenizer(model: str) -> Tokenizer:
    path = Path(model) if model.endswith(".json") else model_file(model, "tokenizer.json")
    return _read_tokenizer(path, Stamp.of(path) if path.is_file() else None)


@lru_cache(maxsize=2)
def _read_tokenizer(path: Path, stamp: Stamp | None) -> Tokenizer:
    """Reads a tokenizer.json. `stamp` is there so that a file which has changed is read again."""
    content = read_bytes(path, "a tokenizer.json", _LIMIT_BYTES)
    try:
        tokenizer = Tokenizer.from_buffer(content)
    except ValueError as error:
        raise InputError(f"{path} is not a vocabulary ({error}). Give a vocab.txt or a tokenizer.json.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _model_tokens(tokenizer: Tokenizer, model: str) -> tuple[str, ...]:
    """Returns a model's tokens in id order, but padding changes places with token 0, which in XLM-R begins a text."""
    ids = tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)
    if (padding := ids.get("<pad>", ids.get("[PAD]"))) is None or ids[tokens[-1]] >= len(tokens):
        raise InputError(f"The tokenizer of {model} needs a padding token, and no gap in its ids. Choose another.")
    tokens[0], tokens[padding] = tokens[padding], tokens[0]
    return tuple(tokens)


def aerial_words(text: str) -> list[str]:
    """Splits a text as AerialVLN does. A run of punctuation becomes characters, unless it is all full stops."""
    words: list[str] = []
    for run in (part.strip().lower() for part in re.split(r"(\W+)", unicodedata.normalize("NFC", text))):
        words += run if not run.strip(string.punctuation) and run.strip(".") else [run] * bool(run)
    return words


def _aerial_spans(text: str) -> list[tuple[int, int]]:
    """Finds each word just after the one before, since a word that normalising has changed is found nowhere."""
    found, lowered, end = [], text.lower(), 0
    for word in aerial_words(text):
        letter = _NOT_A_SPACE.search(lowered, end)
        expected = letter.start() if letter else end
        start = max(lowered.find(word, expected, expected + len(word) + _DRIFT), expected)
        end = start + len(word)
        found.append((start, end))
    return found or [(0, 0)]


@njit(cache=True)
def cut_and_pad(
    starts: np.ndarray, ids: np.ndarray, texts: np.ndarray, limit: int, from_end: bool, keep_ends: bool
) -> np.ndarray:
    """Returns (texts, limit) ids of a `Ragged`'s rows. HAMT's cut loses [SEP] or [CLS]; `keep_ends` keeps both."""
    rows = np.zeros((len(texts), limit), np.int32)
    for row, text in enumerate(texts):
        first, end = starts[text], starts[text + 1]
        size = min(end - first, limit)
        for place in range(size):
            rows[row, place] = ids[(end - size if from_end else first) + place]
        if keep_ends and size:
            rows[row, 0], rows[row, size - 1] = ids[first], ids[end - 1]
    return rows
