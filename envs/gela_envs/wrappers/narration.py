"""`observation="text"`: a world's state in words, for a language model."""

from collections.abc import Callable, Mapping, Sequence
from math import degrees, remainder, tau
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from gela_envs.contracts.world import Arrays, World
from gela_envs.wrappers.base import WorldWrapper
from gela_envs.wrappers.text_space import AnyText

TEXTS = ("text", "history", "surroundings", "choices")
Row = Mapping[str, Any]  # one agent's part of an observation, or of `info`


class Narrator(Protocol):
    """Follows one episode. It may tell only what the agent has observed and done, never the goal or the reference."""

    text: str
    history: str
    surroundings: str
    choices: dict[int, str]  # by action

    def look(self, observation: Row, info: Row) -> None:
        """Takes in what the agent observes, at the start and after each action."""

    def take(self, action: int) -> None: ...


class Narrated(WorldWrapper):
    """Adds four strings to each observation. It goes outside all other wrappers, so it tells what they show.

    text          the instruction
    history       what the agent has done
    surroundings  what it sees
    choices       a line for each action that is allowed: its number, a colon, and what it does
    """

    def __init__(self, world: World, narrator: Callable[[], Narrator], files: Sequence[Path] = ()) -> None:
        super().__init__(world)
        self.observation_space = spaces.Dict(dict(world.observation_space) | {name: AnyText() for name in TEXTS})
        self._new_narrator = narrator
        self._files = files
        self._narrators: dict[int, Narrator] = {}  # by slot
        self._texts = np.full((len(TEXTS), world.agents), "", object)

    @property
    def files(self) -> Sequence[Path]:
        return [*self.world.files, *self._files]

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self._narrators |= {slot: self._new_narrator() for slot in slots.tolist()}
        self._look(slots)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outcome = super().step(slots, actions)
        for slot, action in zip(slots.tolist(), actions.tolist(), strict=True):
            self._narrators[slot].take(action)
        self._look(slots)
        return outcome

    def observe(self, slots: np.ndarray) -> Arrays:
        return super().observe(slots) | dict(zip(TEXTS, self._texts[:, slots], strict=True))

    def _look(self, slots: np.ndarray) -> None:
        observations = super().observe(slots)
        infos = self.describe(slots)
        for row, slot in enumerate(slots.tolist()):
            narrator = self._narrators[slot]
            narrator.look(row_of(observations, row), row_of(infos, row))
            allowed = np.flatnonzero(observations["action_mask"][row]).tolist()
            choices = "\n".join(f"{each}: {narrator.choices.get(each, f'action {each}')}" for each in allowed)
            self._texts[:, slot] = narrator.text, narrator.history, narrator.surroundings, choices


def row_of(arrays: Arrays, row: int) -> Row:
    return {name: rows[row] for name, rows in arrays.items()}


def bearing(turn_rad: float) -> str:
    """Returns a turn to the right in words, to the nearest 5°: "ahead", "45° left" or "behind"."""
    right = 5 * round(degrees(remainder(turn_rad, tau)) / 5)
    return {0: "ahead", 180: "behind"}.get(abs(right)) or f"{abs(right)}° {'right' if right > 0 else 'left'}"
