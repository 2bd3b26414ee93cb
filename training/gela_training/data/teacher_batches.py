"""The teacher's episodes, a batch for each step of a stage."""

from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory
from gela_training.data.collector import Collects, completed, episode_bytes, in_order
from gela_training.data.splits import Pool

# The teacher needs no weights, so many batches of it are collected at once.
_TEACHER_BLOCK_EPISODES, _TEACHER_BLOCK_BYTES = 2048, 1e9


class TeacherBatches:
    """Batches of the teacher's episodes, taken from each pool in turn."""

    def __init__(self, pools: list[Pool], size: int, collisions: bool, seed: int) -> None:
        self._pools, self._size, self._collisions, self._seed = pools, size, collisions, seed
        self._block_episodes = int(min(_TEACHER_BLOCK_EPISODES, _TEACHER_BLOCK_BYTES / episode_bytes(pools[0].world)))
        self._blocks: dict[int, tuple[int, list[Trajectory]]] = {}  # the latest of each pool

    def batch(self, step: int, collectors: Collects) -> list[Trajectory]:
        turn, which = divmod(step, len(self._pools))
        pool, size = self._pools[which], self._size
        batches = max(min(self._block_episodes, len(pool.episodes)) // size, 1)
        block, index = divmod(turn, batches)
        if which not in self._blocks or self._blocks[which][0] != block:
            episodes = pool.draw(self._seed, block * batches * size, batches * size)
            job = pool.teacher_job(episodes, Behaviour(seed=derive_seed(self._seed, block)), self._collisions)
            self._blocks[which] = block, in_order(episodes, pool.world, collectors.collect(job, None))
        return list(completed(self._blocks[which][1][index * size : (index + 1) * size]))
