"""A batch of indoor agents whose whole step is one compiled call.

Through `World`'s methods a step is some hundred small calls, which take longer than fetching 16 panoramas does.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.experimental import structref

from gela_core.seeds import deal
from gela_envs.contracts.world import Arrays, Ending
from gela_envs.gym_api import Info, TaskVectorEnv, metrics_info, with_masks
from gela_envs.indoor.data.dataset import Episodes
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.world import walking
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.language.vocabulary import cut_and_pad
from gela_envs.splits.ragged import Ragged


class _BatchArrays(NamedTuple):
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
    """A native batch. With a wrapper, with no goals, or with a teacher that draws its target, it steps as any does."""

    world: Any

    def step(self, actions: np.ndarray) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._batch is None:
            return super().step(actions)
        world, slots = self.world, self._slots
        observed, outcome, described, scores, ended = _step(self._batch, slots.checked(actions))
        rewards, terminated, truncated = outcome
        episodes, rows, views, mask, labels, everyone = described
        info = world.info_of(episodes, rows, views)
        info["action_mask"], info["teacher_action"] = mask, labels
        info = with_masks(info, everyone)
        if ended is not None:
            info |= metrics_info(world.metric_names, scores, ended)
        observation = dict(zip(walking.OBSERVED, observed, strict=False))
        observation |= world.panoramas(slice(None))
        return observation, rewards, terminated, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_batch"}

    @cached_property
    def _batch(self) -> "_Boxed | None":
        world, slots = self.world, self._slots
        if type(world) is not IndoorWorld or not world.labelled or world.rules.teacher_targets:
            return None
        rules = world.tables, world.reward_form, world.score_columns, int(world.action_space.n)
        text = world.tokens, world.cutting, world.instructions
        return _boxed(_BatchArrays(*rules, *text, world.seeds, slots.endings, slots.keys, slots.dealt))


@structref.register
class _BoxType(types.StructRef):
    pass


class _Boxed(structref.StructRefProxy):
    """Holds a `_BatchArrays`. numba takes it as it is, but would unpack each of a tuple's arrays at every call."""


structref.define_proxy(_Boxed, _BoxType, ["batch"])


@njit(cache=True)
def _boxed(batch: _BatchArrays) -> _Boxed:
    return _Boxed(batch)


@njit(cache=True)
def _step(box: Any, actions: np.ndarray) -> tuple[Any, ...]:
    """Moves, restarts and observes every agent. Each array expression would add a second of compiling, so it loops."""
    batch, agents = box.batch, len(actions)
    graph, episodes, walkers = batch.tables
    every = np.arange(agents)
    (restarting,) = batch.endings.nonzero()
    rewards, scores = np.zeros(agents), np.zeros((len(batch.score_columns), agents))
    terminated, truncated, ended = np.zeros(agents, np.bool_), np.zeros(agents, np.bool_), np.zeros(agents, np.bool_)
    _move(batch, every, actions, rewards, scores, terminated, truncated, ended)

    dealt, seeds = deal(batch.keys, batch.dealt, restarting, len(episodes.buildings))
    walking.start(graph, episodes, walkers, restarting, dealt)
    instructions = cut_and_pad(batch.tokens.starts, batch.tokens.values, dealt, *batch.cutting)
    kept = batch.instructions
    for index, slot in enumerate(restarting):
        batch.seeds[slot], batch.endings[slot] = seeds[index], Ending.RUNNING
        for place in range(kept.shape[1]):
            kept[slot, place] = instructions[index, place]
    observed = walking.observe(graph, walkers, kept, every, batch.actions)
    views, everyone = walkers.facing.astype(np.int64), np.ones(agents, np.bool_)
    described = walkers.episodes, walkers.rows, views, observed[0].copy(), walkers.labels.copy(), everyone
    return observed, (rewards, terminated, truncated), described, scores, ended if ended.any() else None


@walking.in_place
def _move(
    batch: _BatchArrays,
    slots: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    scores: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    ended: np.ndarray,
) -> None:
    """Move the agents that are under way, and score those that this ends."""
    for slot in slots:
        one, endings = slice(slot, slot + 1), batch.endings
        if endings[slot] != Ending.RUNNING:
            continue
        walking.move(*batch.tables, slots[one], actions[one], *batch.reward_form, rewards[one], endings[one])
        if endings[slot] != Ending.RUNNING:
            ended[slot] = True
            truncated[slot] = endings[slot] == Ending.OUT_OF_STEPS
            terminated[slot] = not truncated[slot]
            walking.score(*batch.tables, slots[one], batch.reward_form[0], batch.score_columns, scores[:, one])
