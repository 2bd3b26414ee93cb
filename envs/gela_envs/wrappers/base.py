"""One change to any world. A wrapper is anything that takes a world and returns one."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from gela_core import InputError
from gela_core.registry import PartSettings, Registry
from gela_envs.contracts.world import Arrays, World, no_such_episode, scored_names

Wrapper = Callable[[World], World]


def _takes_a_world(part: Any) -> bool:
    try:
        signature(part).bind_partial(None)
    except TypeError:
        return False
    return True


def _with_settings(wrapper: Wrapper, settings: dict[str, Any]) -> Wrapper:
    signature(wrapper).bind(None, **settings)
    return partial(wrapper, **settings)


WRAPPERS = Registry[Wrapper](
    "world wrapper",
    {
        "shuffled-instructions": "gela_envs.wrappers.base:ShuffledInstructions",
        "blank-pixels": "gela_envs.wrappers.base:BlankPixels",
        "no-scalars": "gela_envs.wrappers.base:NoScalars",
        "repunctuated": "gela_envs.wrappers.rewording:Repunctuated",
        "prefaced": "gela_envs.wrappers.rewording:Prefaced",
        "map-moves": "gela_envs.indoor.maps.world:MapMoves",
        "kinds-removed": "gela_envs.aerial.cities.wording:KindsRemoved",
    },
    _takes_a_world,
    "Make it a subclass of gela_envs.WorldWrapper.",
    PartSettings(
        _with_settings, lambda part: (part.func, part.keywords) if isinstance(part, partial) and not part.args else None
    ),
)

if TYPE_CHECKING:
    _LikeWorld = World
else:
    _LikeWorld = object  # `World`'s defaults would hide the values of the world inside


@World.register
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


class Subset(WorldWrapper):
    """Keeps only the episodes with these ids, in that order."""

    def __init__(self, world: World, episode_ids: Sequence[str]) -> None:
        super().__init__(world)
        self.whole: World = getattr(world, "whole", world)  # whose numbers the task's own tables go by
        self._places = {name: place for place, name in enumerate(dict.fromkeys(episode_ids))}
        if not self._places:
            raise InputError(f"A subset has none of the episodes of {world.options.split}. Keep one at least.")
        self.episode_ids = list(self._places)
        self._kept = np.array([world.find(name) for name in self.episode_ids])
        self.episode_scenes = world.episode_scenes[self._kept]
        self.teacher_steps = world.teacher_steps[self._kept]
        self.typical_steps = float(self.teacher_steps.mean())
        self.teacher_repeats = type(self) is Subset and world.teacher_repeats
        self.numbers_in_whole = world.numbers_in_whole[self._kept]
        self.episode_routes = None if world.episode_routes is None else world.episode_routes[self._kept]
        texts = world.episode_texts
        self.episode_texts = None if texts is None else [texts[episode] for episode in self._kept.tolist()]

    def find(self, episode_id: str) -> int:
        if episode_id not in self._places:
            raise no_such_episode("The subset", episode_id, self.episode_ids)
        return self._places[episode_id]

    def instruction(self, episode: int) -> np.ndarray:
        return self.world.instruction(self._kept.item(episode))

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, self._kept[episodes], seeds)

    def targets_for(self, episode: int, twin: Any) -> Arrays:
        return self.world.targets_for(self._kept.item(episode), twin)


class OtherWords(WorldWrapper):
    """Shows what a subclass's `instruction` and `episode_texts` give, in place of the world's own."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._playing = np.zeros(world.agents, np.int64)
        self._ids = np.zeros((world.agents, *(world.observation_space["instruction"].shape or ())), np.int32)

    def targets(self, slots: np.ndarray) -> Arrays:
        return {name: rows for name, rows in super().targets(slots).items() if name not in ("words", "sights")}

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self._playing[slots] = episodes
        self._ids[slots] = 0
        for slot, episode in zip(slots.tolist(), episodes.tolist(), strict=True):
            ids = self.instruction(episode)
            self._ids[slot, : len(ids)] = ids

    def observe(self, slots: np.ndarray) -> Arrays:
        return super().observe(slots) | {"instruction": self._ids[slots]}

    def describe(self, slots: np.ndarray) -> Arrays:
        if self.episode_texts is None:
            return super().describe(slots)
        texts = [self.episode_texts[episode] for episode in self._playing[slots].tolist()]
        return super().describe(slots) | {"instruction": np.array(texts, object)}


class ShuffledInstructions(OtherWords):
    """Gives each episode another's words, by a fixed shuffle that leaves none in its place."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        order = np.random.default_rng(0).permutation(len(world.episode_ids))
        self._speakers = np.roll(order, 1)[np.argsort(order)]

    @cached_property
    def episode_texts(self) -> Sequence[str] | None:  # type: ignore[override]
        texts = self.world.episode_texts
        return None if texts is None else [texts[speaker] for speaker in self._speakers.tolist()]

    def instruction(self, episode: int) -> np.ndarray:
        return self.world.instruction(self._speakers.item(episode))


class BlankPixels(WorldWrapper):
    """Shows zeros for colour and depth."""

    def observe(self, slots: np.ndarray) -> Arrays:
        observation = super().observe(slots)
        return observation | {name: np.zeros_like(observation[name]) for name in observation.keys() & {"rgb", "depth"}}


class NoScalars(WorldWrapper):
    """Gives each observation of shape () the shape (1,), as Stable-Baselines3 needs."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._widened = {
            name: spaces.Box(box.low[None], box.high[None], dtype=box.low.dtype.type)
            for name, box in world.observation_space.items()
            if isinstance(box, spaces.Box) and not box.shape
        }
        self.observation_space = spaces.Dict(dict(world.observation_space) | self._widened)

    def observe(self, slots: np.ndarray) -> Arrays:
        observation = super().observe(slots)
        return observation | {name: observation[name][:, None] for name in self._widened}
