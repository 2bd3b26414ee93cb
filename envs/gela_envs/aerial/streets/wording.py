"""Filling the rules of directions.toml, while keeping track of which words name what."""

import re
import tomllib
from collections.abc import Callable
from importlib.resources import files
from random import Random

from gela_envs.aerial.labels.phrases import FlightPhrase, Seen
from gela_envs.language.grammar import choose_words

WORDING = tomllib.loads((files(__package__) / "directions.toml").read_text("utf-8"))
Slot = str | Callable[[], None]  # a template, or a function that says something itself

_SLOT = re.compile(r"\{(\w+)\}")


class Telling:
    """A text under construction."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.text = ""
        self._mentions: list[tuple[tuple[int, int], int, list[Seen]]] = []

    def say(self, template: str, **slots: Slot) -> None:
        while "(" in template:
            template = choose_words(template, self.rng)
        first, *others = _SLOT.split(template)
        self._add(first)
        for name, after in zip(others[::2], others[1::2], strict=True):
            slot = slots[name] if name in slots else self.rng.choice(WORDING["rules"][name])
            if name == "then" and not self.text.endswith(". "):  # it only begins a later sentence
                slot = ""
            if callable(slot):
                slot()
            else:
                self.say(slot, **slots)
            self._add(after)

    def chance(self, chance: float) -> bool:
        return self.rng.random() < chance

    def amount(self, table: str, amount: float) -> str:
        """Returns words for the nearest amount that a table has."""
        nearest = min(WORDING[table], key=lambda each: abs(float(each) - amount))
        return self.rng.choice(WORDING[table][nearest])

    def mention(self, words: str, row: int, seen: list[Seen]) -> None:
        """Adds the words, as they are, for something that the flight has passed after that row."""
        self._mentions.append(((len(self.text), len(self.text) + len(words)), row, seen))
        self._add(words)

    def mark(self, start: int, row: int) -> None:
        """Counts all the text from a character on as a mention, unless it has one already."""
        if not self._mentions or self._mentions[-1][0][0] < start:
            self._mentions.append(((start, len(self.text.rstrip(". "))), row, []))

    def phrases(self) -> list[FlightPhrase]:
        """Returns a label for each mention. Its steps begin where those of the one before have ended."""
        phrases: list[FlightPhrase] = []
        first = last = 0
        for span, row, seen in self._mentions:
            if row > last:
                first = last + 1 if phrases else 0
                last = row
            phrases.append(FlightPhrase(span, (first, last), seen=seen))
        return phrases

    def _add(self, words: str) -> None:
        begins_sentence = self.text[-2:] in ("", ". ")
        self.text += words[:1].upper() + words[1:] if begins_sentence else words
