"""What a world must offer. The Gymnasium classes and the rollout loop are both written against this."""

from abc import ABC
from collections.abc import Callable, Sequence
from copy import deepcopy
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from gela_core import InputError

STOP = 0  # the action that ends an episode, in every task

Arrays = dict[str, np.ndarray]  # named arrays with the same first axis


class Ending(IntEnum):
    """Why an episode ended. `OUT_OF_STEPS` is Gymnasium's "truncated"; any other ending "terminated"."""

    RUNNING = 0
    STOPPED = 1
    OUT_OF_STEPS = 2
    COLLIDED = 3
    FAULT = 4  # the simulator failed, and restarting it did not help
    UNKNOWN = 5  # never from a world: a result file does not say


class World(ABC):  # so that `WorldWrapper` can register as one without inheriting its defaults
    """One split of a task, with a fixed number of slots that each hold an agent on its own episode.

    `slots` is an int64 array of distinct slot numbers. Results have one row per slot, in that order, and are fresh
    arrays. A subclass sets `agents`, `episode_ids` and the two spaces, and writes `start`, `step`, `observe`, `teach`
    and `score`. The rest has defaults.
    """

    agents: int  # the number of slots
    observation_space: spaces.Dict  # one agent's; it always has "instruction" and "action_mask"
    action_space: spaces.Discrete
    options: Any  # the `WorldOptions` that opened it
    labelled = True  # without goals there is no teacher, reward or score
    episode_texts: Sequence[str] | None = None  # each instruction in words
    vocabulary: Any = None  # the `Vocabulary` of the instructions' ids, which checkpoints keep
    features: Any = None  # the table that an observation's "panorama_row" points into
    object_features: Any = None  # and "object_row"
    # For each episode, a number that it shares with those that differ from it only in their words. Such episodes are
    # collected together; if the teacher acts alike in them whatever the seed, it runs one for all.
    episode_routes: np.ndarray | None = None
    teacher_repeats = False
    observes_slowly = False  # if so, and if its class has `observe_later`, a rollout overlaps that with its steps

    @cached_property
    def episode_ids(self) -> Sequence[str]:
        raise _unwritten(self, "episode_ids")

    @cached_property
    def episode_scenes(self) -> np.ndarray:
        """The name or number of each episode's scene. By default each split is one scene."""
        return np.full(len(self.episode_ids), self.options.split, object)

    @cached_property
    def numbers_in_whole(self) -> np.ndarray:
        """Each episode's number in the whole split. It differs from its own number only in a `Subset`."""
        return np.arange(len(self.episode_ids))

    @cached_property
    def faults(self) -> dict[int, str]:
        """For each slot whose episode a simulator has cut short, what went wrong."""
        return {}

    @cached_property
    def metric_names(self) -> Sequence[str]:
        """The keys of `score`. By default an episode is begun to find them out, so ask before any is under way."""
        return scored_names(self)

    @cached_property
    def source(self) -> object:
        """Where the episodes are from, for messages."""
        return f"The split {self.options.split}"

    @cached_property
    def files(self) -> Sequence[Path]:
        """The data that it reads. A run records their hashes, and scores are made again when one changes."""
        return [self.source] if isinstance(self.source, Path) else []

    @cached_property
    def teacher_steps(self) -> np.ndarray:
        """About how many decisions the teacher takes in each episode. Stores and batches are sized by it."""
        return np.full(len(self.episode_ids), 20)

    @cached_property
    def typical_steps(self) -> float:
        return float(self.teacher_steps.mean())

    def find(self, episode_id: str) -> int:
        """Returns an episode's place in `episode_ids`."""
        if episode_id not in self._places:
            raise no_such_episode(self.source, episode_id, self.episode_ids)
        return self._places[episode_id]

    def instruction(self, episode: int) -> np.ndarray:
        """Returns an episode's token ids as observations hold them, without the padding."""
        raise _unwritten(self, "instruction")

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        """Begin episodes. All chance within an episode comes from its uint64 seed."""
        raise _unwritten(self, "start")

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Act, and return the rewards and each agent's `Ending`."""
        raise _unwritten(self, "step")

    def observe(self, slots: np.ndarray) -> Arrays:
        """Returns what each agent sees, as in `observation_space`. The instruction's ids are padded with 0."""
        raise _unwritten(self, "observe")

    def teach(self, slots: np.ndarray) -> np.ndarray:
        """Returns the teacher's action from where each agent is now."""
        raise _unwritten(self, "teach")

    def targets(self, slots: np.ndarray) -> Arrays:
        """Returns what else there is to learn in each state, by name. Trajectories keep it, and no agent sees it."""
        return {}

    def targets_for(self, episode: int, twin: Any) -> Arrays:
        """Returns an episode's targets, given the teacher's `Trajectory` of one that differs only in its words."""
        return twin.targets

    def describe(self, slots: np.ndarray) -> Arrays:
        """Returns the task's own `info` entries."""
        return {}

    def score(self, slots: np.ndarray) -> Arrays:
        """Returns the metrics that each episode would have if it ended now."""
        return {}

    def route(self, slot: int) -> list[Any]:
        """Returns where the agent has been, as the rows of the task's result file."""
        return []

    def answer(self, slot: int) -> dict[str, Any]:
        """Returns what the agent has said besides its route, such as the object that it named."""
        return {}

    def picture(self, slot: int) -> np.ndarray:
        """Draws the agent's situation in RGB, for people. It shows the reference path, so no policy may see it."""
        raise _unwritten(self, "picture")

    def close(self) -> None:  # noqa: B027 (most worlds have nothing to release)
        """Release simulators. The episodes and spaces can still be read."""

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.episode_ids)}


def scored_names(world: World) -> list[str]:
    first = np.zeros(1, np.int64)
    world.start(first, first, first.astype(np.uint64))
    return list(world.score(first))


def require_world(world: object, what: str) -> None:
    if not isinstance(world, World):
        raise InputError(
            f"{what} is a {type(world).__name__}, which is no world. Make it a subclass of gela_envs.World, or of "
            "gela_envs.WorldWrapper if it changes another world."
        )


def require_goals(labelled: bool, source: object) -> None:
    if not labelled:
        raise InputError(f"{source} has no goals, so it cannot be trained on or scored. Use a labelled split.")


def no_such_episode(source: object, episode_id: str, known: Sequence[str]) -> InputError:
    return InputError(f"{source} has no episode {episode_id!r}. Check the split; its ids look like {known[0]!r}.")


def _unwritten(world: World, name: str) -> InputError:
    return InputError(f"This needs the world's `{name}`. Write it in {type(world).__name__}; see `gela_envs.World`.")


class Shared:
    """An object that never changes. A copy is the object itself, and a pickle only says how to open it again."""

    reopening: tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.reopening


class PartlyShared(Shared):
    """An object whose copies share all but the attributes that `CHANGING` names."""

    CHANGING: ClassVar[tuple[str, ...]]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(vars(self) | deepcopy(self.__getstate__(), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return *self.reopening, self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.CHANGING}
