"""`observation="text"`: a world's state in words, for a language model."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from math import degrees, remainder, tau
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from gela_envs.contracts.world import Arrays, World
from gela_envs.wrappers.base import WorldWrapper

TEXTS = ("text", "history", "surroundings", "choices")
Row = Mapping[str, Any]  # one agent's part of an observation, or of `info`
_LONGEST = 1_000_000  # characters
_BYTES = 4 * _LONGEST + 1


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


class AnyText(spaces.Text):
    """A space for any Unicode text. Gymnasium's needs every character listed, and instructions come in any script."""

    def __init__(self) -> None:
        super().__init__(_LONGEST, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return super().sample(mask or (None if probability else (20, None)), probability)

    def __repr__(self) -> str:
        return "AnyText()"


class _SharedTexts:
    """`AsyncVectorEnv` reads its shared memory once, and expects a live view, of which it returns copies."""

    def __init__(self, buffers: list[Any]) -> None:
        self._buffers = buffers

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: int) -> str:
        return self._buffers[index].value.decode()

    def __deepcopy__(self, _: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self[index] for index in range(len(self)))


@create_shared_memory.register(AnyText)
def _create(_: AnyText, n: int = 1, ctx: Any = multiprocessing) -> list[Any]:
    return [ctx.RawArray("c", _BYTES) for _ in range(n)]


@read_from_shared_memory.register(AnyText)
def _read(_: AnyText, buffers: list[Any], n: int = 1) -> _SharedTexts:
    return _SharedTexts(buffers)


@write_to_shared_memory.register(AnyText)
def _write(_: AnyText, index: int, text: str, buffers: list[Any]) -> None:
    buffers[index].value = text.encode()
