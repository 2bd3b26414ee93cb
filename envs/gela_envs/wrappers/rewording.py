"""Controls that change an instruction's words but not its meaning, to see what a policy's score rests on."""

import re
from functools import cached_property
from random import Random

import numpy as np

from gela_core import InputError
from gela_envs.contracts.world import World
from gela_envs.language.vocabulary import cut_and_pad
from gela_envs.wrappers.base import OtherWords

_MARKS = ("", ",", ".", ";")
_STRAY_MARKS = 0.05  # of the gaps between words


class Reworded(OtherWords):
    """Changes every instruction's words, in the way that a subclass's `reworded` says."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        if world.episode_texts is None or world.vocabulary is None:
            raise InputError("Changing instructions needs their texts, and a tokenizer. Give --tokenizer.")

    def reworded(self, text: str, rng: Random) -> str:
        """Returns the new text. `rng` depends on nothing but the episode's id."""
        raise NotImplementedError

    @cached_property
    def episode_texts(self) -> list[str]:  # type: ignore[override]
        texts = zip(self.episode_ids, self.world.episode_texts or (), strict=True)
        return [self.reworded(text, Random(name)) for name, text in texts]

    def instruction(self, episode: int) -> np.ndarray:
        (ids,) = self.vocabulary.encode([self.episode_texts[episode]])
        options = self.world.options
        keep_ends = self.vocabulary.has_ends and getattr(options, "truncation", None) != "hamt"
        starts, first = np.array([0, len(ids)]), np.array([0])  # of a table with this one text
        (cut,) = cut_and_pad(starts, np.array(ids), first, self._ids.shape[1], options.task.keeps_text_end, keep_ends)
        return cut[: len(ids)]


class Repunctuated(Reworded):
    """Each full stop, comma and semicolon becomes one of those or nothing, and a few more fall between words."""

    def reworded(self, text: str, rng: Random) -> str:
        changed = re.sub(r"[.,;]+(?=\s|$)", lambda _: rng.choice(_MARKS), text)
        return re.sub(r"(?<=\w)(?= )", lambda _: rng.choice(_MARKS[1:]) * (rng.random() < _STRAY_MARKS), changed)


class Prefaced(Reworded):
    """Puts a sentence in front: the one given, or one of a few that ask for no move."""

    SENTENCES = ("Take off.", "Good afternoon.", "This will be a long one.", "Read all of this before you begin.")

    def __init__(self, world: World, sentence: str | None = None) -> None:
        super().__init__(world)
        self._sentences = (sentence,) if sentence else self.SENTENCES

    def reworded(self, text: str, rng: Random) -> str:
        return f"{rng.choice(self._sentences)} {text}"
