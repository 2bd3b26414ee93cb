"""Filling sentence templates with synonyms, while keeping track of which words name which landmark."""

import re
from dataclasses import dataclass, field
from random import Random
from typing import Generic, TypeVar

Landmark = TypeVar("Landmark")

_CHOICE = re.compile(r"\(([^()]*)\)")


def choose_words(template: str, rng: Random) -> str:
    """Replace each "(a|b|c)" by one of its alternatives."""
    return _CHOICE.sub(lambda match: rng.choice(match[1].split("|")), template)


@dataclass
class Passage(Generic[Landmark]):
    """A text under construction."""

    rng: Random
    text: str = ""
    phrases: list[tuple[int, int, Landmark]] = field(default_factory=list)  # characters from and to, and their meaning

    def say(self, template: str, *mentions: tuple[str, Landmark]) -> None:
        """Add words. Each "{}" takes the next mention: a template for a phrase, and the landmark that it names."""
        first, *others = choose_words(template, self.rng).split("{}")
        self.text += first[:1].upper() + first[1:] if self.text[-2:] in ("", ". ", "? ") else first
        for (phrase, landmark), after in zip(mentions, others, strict=True):
            words = choose_words(phrase, self.rng)
            self.phrases.append((len(self.text), len(self.text) + len(words), landmark))
            self.text += words + after
