"""Which Gymnasium environment of this process an observation came from.

An observation is bare arrays: its token ids do not say which words they stand for, nor its features which file they
are from. So environments note how their episodes begin, and a policy looks the world up to check that it can read it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gela_core.errors import InputError

Observation = Mapping[str, Any]  # with a row for each agent

_beginnings = WeakKeyDictionary[Any, Observation]()  # what each open environment gave at its latest reset
_sampled: list[Any] = []  # the world of an environment that has just been closed without ever being reset


def note_reset(env: Any, observation: Mapping[str, Any], batched: bool) -> None:
    arrays = {name: each for name, each in observation.items() if isinstance(each, np.ndarray)}
    _beginnings[env] = arrays if batched else {name: each[None] for name, each in arrays.items()}
    _sampled.clear()


def note_close(env: Any) -> None:
    """Notes a closing: `AsyncVectorEnv` opens and closes one here to learn its spaces, and runs the rest elsewhere."""
    if _beginnings.pop(env, None) is None:
        _sampled[:] = [env.world]


def require_readable(observation: Observation, check: Callable[[Any], None]) -> None:
    """Has `check` refuse the world of a batch of first observations. One that is made up has no world, and passes."""
    refusals = []
    for world in _worlds_behind(observation):
        try:
            check(world)
            return
        except InputError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _worlds_behind(observation: Observation) -> list[Any]:
    """Returns the worlds that may have given it. Only the instruction must match, as a wrapper may change the rest."""
    if not (_beginnings or _sampled) or "instruction" not in observation:
        return []
    open_envs = [(env.world, gave) for env, gave in list(_beginnings.items()) if _could_give(env.world, observation)]
    for names in (observation.keys(), ["instruction"]):
        if found := [world for world, gave in open_envs if _begins_with(observation, gave, names)]:
            return found
    ids = np.asarray(observation["instruction"][0], np.int32)
    unpadded = ids[ids != 0].tobytes()
    return [world for world in _sampled if _could_give(world, observation) and unpadded in _every_text(world)]


def _begins_with(observation: Observation, gave: Observation, names: Collection[str]) -> bool:
    """Tells whether the first row of the observation is a row of what an environment gave."""
    rows = np.flatnonzero((gave["instruction"] == observation["instruction"][0]).all(axis=1))
    shared = [name for name in names if name in gave]
    return any(all(np.array_equal(gave[name][row], observation[name][0]) for name in shared) for row in rows)


def _could_give(world: Any, observation: Observation) -> bool:
    spaces = world.observation_space.spaces
    arrays = (name for name in observation if name != "text")
    return all(name in spaces and spaces[name].shape in (None, np.shape(observation[name])[1:]) for name in arrays)


@lru_cache(maxsize=1)
def _every_text(world: Any) -> set[bytes]:
    with suppress(InputError):  # a user's world need not have `instruction`
        return {world.instruction(each).astype(np.int32).tobytes() for each in range(len(world.episode_ids))}
    return set()
