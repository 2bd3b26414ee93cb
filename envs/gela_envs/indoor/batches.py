"""A batch of indoor agents whose whole step is one compiled call.

Through `World`'s methods a step is some hundred small calls, which take longer than fetching 16 panoramas does.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.experimental import structref

from gela_core.seeds import deal
from gela_envs.gym_api import Info, TaskVectorEnv, metrics_info, with_masks
from gela_envs.indoor import walking
from gela_envs.indoor.dataset import Episodes
from gela_envs.indoor.graph import Graph
from gela_envs.indoor.world import IndoorWorld
from gela_envs.ragged import Ragged
from gela_envs.text import cut_and_pad
from gela_envs.world import Arrays, Ending


class _Batch(NamedTuple):
    """The world's own arrays and the dealer's, so that `reset` and the world's methods see what a step has done."""

    tables: tuple[Graph, Episodes, walking.Walkers]
    reward_form: tuple[bool, bool]
    score_columns: np.ndarray
    actions: int
    tokens: Ragged
    cutting: tuple[int, bool, bool]
    instructions: np.ndarray
    seeds: np.ndarray
    endings: np.ndarray
    keys: np.ndarray
    dealt: np.ndarray


class IndoorVectorEnv(TaskVectorEnv):
    """A world with a wrapper, with no goals, or with a teacher that draws its target takes the general step."""

    world: Any

    def step(self, actions: np.ndarray) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._batch is None:
            return super().step(actions)
        world, slots = self.world, self._slots
        seen, rewards, terminated, truncated, scores = _step(self._batch, slots.checked(actions))
        observation = dict(zip(walking.SEEN, seen, strict=True))
        info = world.describe(slots.all)
        info["action_mask"], info["teacher_action"] = observation["action_mask"].copy(), world.teach(slots.all)
        info = with_masks(info, slots.seeded.copy())
        if np.count_nonzero(ended := terminated | truncated):
            info |= metrics_info(world.metric_names, scores[..., 0].T, ended)
        return observation | world.panoramas(slots.all), rewards, terminated, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_batch"}

    @cached_property
    def _batch(self) -> "_Box | None":
        world, slots = self.world, self._slots
        if type(world) is not IndoorWorld or not world.labelled or world.rules.teacher_targets:
            return None
        rules = world.tables, world.reward_form, world.score_columns, int(world.action_space.n)
        text = world.tokens, world.cutting, world.instructions
        return _boxed(_Batch(*rules, *text, world.seeds, slots.endings, slots.keys, slots.dealt))


@structref.register
class _BoxType(types.StructRef):
    pass


class _Box(structref.StructRefProxy):
    """numba takes it as it is, but would unpack each of a tuple's arrays at every call."""


structref.define_proxy(_Box, _BoxType, ["batch"])


@njit(cache=True)
def _boxed(batch: _Batch) -> _Box:
    return _Box(batch)


@njit(cache=True)
def _step(box: Any, actions: np.ndarray) -> tuple[Any, ...]:
    """It keeps to loops, as each array expression would add a second to the first use."""
    batch, agents = box.batch, len(actions)
    (graph, episodes, walkers), endings, every = batch.tables, batch.endings, np.arange(agents)
    rewards, scores = np.zeros(agents), np.zeros((agents, len(batch.score_columns), 1))
    terminated, truncated = np.zeros(agents, np.bool_), np.zeros(agents, np.bool_)
    for slot in every:
        one = slice(slot, slot + 1)
        if endings[slot] == Ending.RUNNING:
            walking.move(*batch.tables, every[one], actions[one], *batch.reward_form, rewards[one], endings[one])
        else:
            dealt, seeds = deal(batch.keys, batch.dealt, every[one], len(episodes.buildings))
            walking.start(*batch.tables, every[one], dealt)
            batch.seeds[slot], endings[slot] = seeds[0], Ending.RUNNING
            instruction = cut_and_pad(batch.tokens.starts, batch.tokens.values, dealt, *batch.cutting)[0]
            for place, token in enumerate(instruction):
                batch.instructions[slot, place] = token
        if endings[slot] != Ending.RUNNING:
            (truncated if endings[slot] == Ending.OUT_OF_STEPS else terminated)[slot] = True
            walking.score(*batch.tables, every[one], batch.reward_form[0], batch.score_columns, scores[slot])
    seen = walking.see(graph, walkers, batch.instructions, every, batch.actions)
    return seen, rewards, terminated, truncated, scores
