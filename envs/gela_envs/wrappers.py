"""One change to any world. A wrapper is anything that takes a world and returns one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gela_core.registry import Registry
from gela_envs.world import Arrays, World, scored_names

Wrapper = Callable[[World], World]

WRAPPERS = Registry[Wrapper](
    "world wrapper",
    {
        "shuffled-instructions": "gela_envs.wrappers:ShuffledInstructions",
        "blank-pixels": "gela_envs.wrappers:BlankPixels",
    },
    callable,
    "Make it a subclass of gela_envs.WorldWrapper.",
)

if TYPE_CHECKING:
    _LikeWorld = World
else:
    _LikeWorld = object  # `World`'s defaults would hide the values of the world inside


class WorldWrapper(_LikeWorld):
    """Passes everything on to `self.world`. A subclass overrides what it changes."""

    teacher_repeats = False  # what a wrapper adds may depend on the episode or its seed

    def __init__(self, world: World) -> None:
        self.world = world

    def __getattr__(self, name: str) -> Any:
        if name == "world" or name.startswith("__"):  # `copy` asks before there is a world
            raise AttributeError(name)
        return getattr(self.world, name)

    @cached_property
    def metric_names(self) -> Sequence[str]:
        scores_more = type(self).score is not WorldWrapper.score
        return scored_names(self) if scores_more else self.world.metric_names

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        self.world.start(slots, episodes, seeds)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.world.step(slots, actions)

    def observe(self, slots: np.ndarray) -> Arrays:
        return self.world.observe(slots)

    def teach(self, slots: np.ndarray) -> np.ndarray:
        return self.world.teach(slots)

    def targets(self, slots: np.ndarray) -> Arrays:
        return self.world.targets(slots)

    def describe(self, slots: np.ndarray) -> Arrays:
        return self.world.describe(slots)

    def score(self, slots: np.ndarray) -> Arrays:
        return self.world.score(slots)

    def route(self, slot: int) -> list[Any]:
        return self.world.route(slot)

    def answer(self, slot: int) -> dict[str, Any]:
        return self.world.answer(slot)

    def picture(self, slot: int) -> np.ndarray:
        return self.world.picture(slot)

    def close(self) -> None:
        self.world.close()


class ShuffledInstructions(WorldWrapper):
    """Gives each episode another's words, by a fixed shuffle that leaves none in its place."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        order = np.random.default_rng(0).permutation(len(world.episode_ids))
        self._speakers = np.roll(order, 1)[np.argsort(order)]
        self._playing = np.zeros(world.agents, np.int64)
        self._ids = np.zeros((world.agents, *(world.observation_space["instruction"].shape or ())), np.int32)

    @cached_property
    def episode_texts(self) -> Sequence[str] | None:  # type: ignore[override]
        texts = self.world.episode_texts
        return None if texts is None else [texts[speaker] for speaker in self._speakers.tolist()]

    def instruction(self, episode: int) -> np.ndarray:
        return self.world.instruction(self._speakers.item(episode))

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self._playing[slots], self._ids[slots] = episodes, 0
        for slot, ids in zip(slots.tolist(), map(self.instruction, episodes.tolist()), strict=True):
            self._ids[slot, : len(ids)] = ids

    def observe(self, slots: np.ndarray) -> Arrays:
        return super().observe(slots) | {"instruction": self._ids[slots]}

    def describe(self, slots: np.ndarray) -> Arrays:
        if self.episode_texts is None:
            return super().describe(slots)
        texts = [self.episode_texts[episode] for episode in self._playing[slots].tolist()]
        return super().describe(slots) | {"instruction": np.array(texts, object)}


class BlankPixels(WorldWrapper):
    """Shows zeros for colour and depth."""

    def observe(self, slots: np.ndarray) -> Arrays:
        observation = super().observe(slots)
        return observation | {name: np.zeros_like(observation[name]) for name in observation.keys() & {"rgb", "depth"}}
