"""The teacher's episodes by number, for pre-training, which draws them in no order and many times each."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from gela_agent.proxy.tasks import Walk
from gela_envs import Behaviour, Trajectory
from gela_training.data.collector import Collects, completed, episode_bytes
from gela_training.data.splits import Pool

_KEPT_BYTES = 2e9
_OVERHEAD_BYTES = 5000  # of a trajectory's Python objects


class Demonstrations:
    """Episodes are numbered through the pools. Each is collected when first drawn, and kept while there is room."""

    def __init__(self, pools: Sequence[Pool], collisions: bool = False) -> None:
        self.pools, self._collisions = pools, collisions
        self._kept: OrderedDict[int, Trajectory] = OrderedDict()
        self._room = int(_KEPT_BYTES / (episode_bytes(pools[0].world) + _OVERHEAD_BYTES))
        self._firsts = np.cumsum([0, *(len(pool.episodes) for pool in pools)])
        self.steps = np.concatenate([pool.world.teacher_steps[pool.episodes] for pool in pools])

    def walks(self, numbers: np.ndarray, collectors: Collects) -> list[Walk]:
        """In the order asked for, without what a failed simulator cut short."""
        owners = np.searchsorted(self._firsts, numbers, side="right") - 1
        missing = np.array([number not in self._kept for number in numbers.tolist()])
        for owner in np.unique(owners[missing]).tolist():
            self._collect(owner, numbers[missing & (owners == owner)], collectors)
        drawn = zip(numbers.tolist(), owners.tolist(), strict=True)
        walks = [Walk(self._kept[number], self.pools[owner].world) for number, owner in drawn if number in self._kept]
        while len(self._kept) > self._room:
            self._kept.popitem(last=False)
        return walks

    def _collect(self, owner: int, numbers: np.ndarray, collectors: Collects) -> None:
        """A route is run once for all its instructions, so those come along."""
        pool, first = self.pools[owner], self._firsts[owner]
        places = np.unique(numbers - first)
        if pool.world.episode_routes is not None:
            routes = pool.world.episode_routes[pool.episodes]
            places = np.flatnonzero(np.isin(routes, routes[places]))
        episodes = pool.episodes[places].tolist()
        by_id = dict(zip((pool.world.episode_ids[each] for each in episodes), (first + places).tolist(), strict=True))
        flown = collectors.collect(pool.teacher_job(episodes, Behaviour(), self._collisions), None)
        self._kept.update((by_id[each.episode_id], each) for each in completed(flown))
