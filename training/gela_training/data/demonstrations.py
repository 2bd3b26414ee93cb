"""The teacher's episodes in memory, by number or in batches, and the grounding labels that go with them."""

from collections.abc import Sequence

import numpy as np
from cachetools import FIFOCache, LRUCache

from gela_agent import Interface
from gela_agent.encoders.words import PhraseEncoder
from gela_agent.proxy_tasks import Walk
from gela_core import InputError
from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory, World, WorldWrapper
from gela_envs.contracts.landmarks import LabelRequest, Landmarks, PhraseKind
from gela_envs.language.hub import PHRASE_MODEL
from gela_envs.wrappers.rewording import Reworded
from gela_training.data.collector import Collects, completed, episode_bytes, in_order
from gela_training.data.splits import Pool

_KEPT_BYTES = 2e9
_OVERHEAD_BYTES = 5000  # of a trajectory's Python objects
_BLOCK_EPISODES, _BLOCK_BYTES = 2048, 1e9  # the teacher needs no weights, so many batches are collected at once


class Demonstrations:
    """Episodes that are numbered through the pools. Each is collected when first drawn, and kept while it fits."""

    def __init__(self, pools: Sequence[Pool], collisions: bool = False) -> None:
        self.pools = pools
        self.steps = np.concatenate([pool.world.teacher_steps[pool.episodes] for pool in pools])
        self._collisions = collisions
        self._first_numbers = np.cumsum([0, *(len(pool.episodes) for pool in pools)])
        room = _KEPT_BYTES / (episode_bytes(pools[0].world) + _OVERHEAD_BYTES)
        self._kept: FIFOCache[int, Trajectory] = FIFOCache(max(int(room), 1))

    def walks(self, numbers: np.ndarray, collectors: Collects) -> list[Walk]:
        """Returns them in the order asked for, without what a failed simulator cut short."""
        pool_numbers = np.searchsorted(self._first_numbers, numbers, side="right") - 1
        found = {number: self._kept[number] for number in numbers.tolist() if number in self._kept}
        missing = np.array([number not in found for number in numbers.tolist()])
        for pool_number in np.unique(pool_numbers[missing]).tolist():
            collected = self._collect(pool_number, numbers[missing & (pool_numbers == pool_number)], collectors)
            self._kept.update(collected)  # which may push out some of this very batch
            found |= collected
        drawn = zip(numbers.tolist(), pool_numbers.tolist(), strict=True)
        return [Walk(found[number], self.pools[pool].world) for number, pool in drawn if number in found]

    def _collect(self, pool_number: int, numbers: np.ndarray, collectors: Collects) -> dict[int, Trajectory]:
        """Returns those episodes by number. A route is run once for all its instructions, so those come along."""
        pool = self.pools[pool_number]
        first = int(self._first_numbers[pool_number])
        rows = np.unique(numbers - first)
        if pool.world.episode_routes is not None:
            routes = pool.world.episode_routes[pool.episodes]
            rows = np.flatnonzero(np.isin(routes, routes[rows]))
        number_of = {pool.world.episode_ids[pool.episodes.item(row)]: first + row for row in rows.tolist()}
        job = pool.teacher_job(pool.episodes[rows].tolist(), Behaviour(), self._collisions)
        return {number_of[each.episode_id]: each for each in completed(collectors.collect(job, None))}


class TeacherBatches:
    """Batches of the teacher's episodes, taken from each pool in turn."""

    def __init__(self, pools: list[Pool], size: int, collisions: bool, seed: int) -> None:
        self._pools = pools
        self._size = size
        self._collisions = collisions
        self._seed = seed
        self._block_episodes = int(min(_BLOCK_EPISODES, _BLOCK_BYTES / episode_bytes(pools[0].world)))
        self._blocks: LRUCache[tuple[int, int], list[Trajectory]] = LRUCache(len(pools))

    def batch(self, step: int, collectors: Collects) -> list[Trajectory]:
        turn, pool_number = divmod(step, len(self._pools))
        pool = self._pools[pool_number]
        block_size = max(min(self._block_episodes, len(pool.episodes)) // self._size, 1) * self._size
        block, first = divmod(turn * self._size, block_size)
        if (pool_number, block) not in self._blocks:
            episodes = pool.draw(self._seed, block * block_size, block_size)
            job = pool.teacher_job(episodes, Behaviour(seed=derive_seed(self._seed, block)), self._collisions)
            self._blocks[pool_number, block] = in_order(episodes, pool.world, collectors.collect(job, None))
        return list(completed(self._blocks[pool_number, block][first : first + self._size]))


def open_labels(world: World, interface: Interface, source: str | None, kind: PhraseKind = "all") -> Landmarks | None:
    """Reads labels from a folder of `{split}_gel.jsonl`, or makes them from a named `source`. None is the data's."""
    if _is_reworded(world):
        raise InputError("Grounding labels are for an instruction's own words. Leave out the wrapper that rewords it.")
    grid = interface.eyes.grid if interface.eyes else None
    whole = getattr(world, "whole", world)  # of a `Subset`
    labels = world.options.task.landmarks(whole, LabelRequest(source, kind, grid, lambda: PhraseEncoder(PHRASE_MODEL)))
    if labels and whole is not world:
        labels.counts = labels.counts[getattr(world, "numbers_in_whole", slice(None))]
    return labels


def _is_reworded(world: World) -> bool:
    return isinstance(world, WorldWrapper) and (isinstance(world, Reworded) or _is_reworded(world.world))
