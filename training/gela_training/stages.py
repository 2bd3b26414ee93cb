"""The stages of a run. Each is a way to collect, and the objectives to take on what was collected."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gela_agent import Policy
from gela_envs import Behaviour, Trajectory, rollout
from gela_training.collector import Collects, Job, in_job_order
from gela_training.config import DaggerConfig, ImitationConfig, RlConfig, StageConfig, TrainConfig
from gela_training.objectives import ActorCritic, Imitate, Objective
from gela_training.run import Run
from gela_training.splits import Pool, derive_seed
from gela_training.store import TrajectoryStore

_TEACHER_BLOCK_EPISODES = 2048  # the teacher needs no weights, so many batches of it are collected at once


@dataclass(frozen=True)
class Supplies:
    """What the trainer lends a stage for a step."""

    collectors: Collects
    policy: Policy
    version: int  # how many updates the policy has had
    best: Callable[[], tuple[Policy, int]]  # the best policy so far, and its version


class Stage(Protocol):
    def objectives(self, step: int, supplies: Supplies) -> list[Objective]:
        """What to learn from at a step, counted from 0. It depends on no earlier call, so a run can resume."""

    def validates_after(self, steps: int) -> bool:
        """Whether the stage needs a validation now, besides the regular ones."""
        return False


def build_stages(config: TrainConfig, pools: list[Pool], run: Run) -> dict[str, Stage]:
    builders: dict[str, Callable[[int], Stage]] = {
        "imitation": lambda seed: Imitation(config.imitation, pools, seed),
        "dagger": lambda seed: Dagger(config.dagger, pools[0], seed, run),
        "rl": lambda seed: Reinforcement(config.rl, pools, seed),
    }
    return {name: builders[name](derive_seed(config.seed, name)) for name in config.active_stages}


class _TeacherBatches:
    """Batches of the teacher's episodes, taken from each pool in turn."""

    def __init__(self, config: StageConfig, pools: list[Pool], seed: int) -> None:
        self._size, self._pools, self._seed = config.batch_size, pools, seed
        self._blocks: dict[int, tuple[int, list[Trajectory]]] = {}  # the latest of each pool

    def batch(self, step: int, collectors: Collects) -> list[Trajectory]:
        turn, which = divmod(step, len(self._pools))
        pool = self._pools[which]
        batches = max(min(_TEACHER_BLOCK_EPISODES, len(pool.episodes)) // self._size, 1)
        block, index = divmod(turn, batches)
        if which not in self._blocks or self._blocks[which][0] != block:
            episodes = pool.draw(self._seed, block * batches * self._size, batches * self._size)
            job = Job(pool.world.options, episodes, Behaviour(seed=derive_seed(self._seed, block)))
            self._blocks[which] = block, in_job_order(job, pool.world, collectors.collect(job, None))
        return self._blocks[which][1][index * self._size : (index + 1) * self._size]


class Imitation(Stage):
    def __init__(self, config: ImitationConfig, pools: list[Pool], seed: int) -> None:
        self._teacher = _TeacherBatches(config, pools, seed)

    def objectives(self, step: int, supplies: Supplies) -> list[Objective]:
        return [Imitate(self._teacher.batch(step, supplies.collectors))]


class Dagger(Stage):
    """Round 0 is the teacher's. Each later round is collected just before its first step."""

    def __init__(self, config: DaggerConfig, pool: Pool, seed: int, run: Run) -> None:
        self._config, self._pool, self._seed = config, pool, seed
        self._teacher_episodes = config.teacher_episodes or len(pool.episodes)
        self._store = TrajectoryStore(run.store, config.store_limit_gb * 1e9)
        sample = rollout(pool.world, None, pool.draw(seed, 0, 8), Behaviour())
        episodes = self._teacher_episodes + config.rounds * config.episodes_per_round
        self._store.require_room(episodes * np.mean([len(trajectory.to_bytes()) for trajectory in sample]))

    def objectives(self, step: int, supplies: Supplies) -> list[Objective]:
        rounds = 2 + step // self._config.steps_per_round
        while self._store.rounds < rounds:
            self._store.add_round(self._collect(self._store.rounds, supplies))
        rng = np.random.default_rng([self._seed, step])
        picks = rng.integers(self._store.count(rounds), size=self._config.batch_size)
        return [Imitate([self._store[number] for number in picks.tolist()])]

    def validates_after(self, steps: int) -> bool:
        return steps % self._config.steps_per_round == 0

    def _collect(self, round_number: int, supplies: Supplies) -> Iterator[Trajectory]:
        config, seed = self._config, derive_seed(self._seed, round_number)
        if round_number == 0:
            policy, count, behaviour = None, self._teacher_episodes, Behaviour(seed=seed)
        else:
            (policy, version), count = supplies.best(), config.episodes_per_round
            share = config.teacher_share * config.teacher_share_decay ** (round_number - 1)
            behaviour = Behaviour(teacher_share=share, seed=seed, weights_version=version)
        episodes = self._pool.draw(self._seed, self._store.count(round_number), count)
        return supplies.collectors.collect(Job(self._pool.world.options, episodes, behaviour), policy)


class Reinforcement(Stage):
    """Episodes are sampled by the very weights that learn from them, so they need no importance weights."""

    def __init__(self, config: RlConfig, pools: list[Pool], seed: int) -> None:
        self._config, self._pools, self._seed = config, pools, seed
        self._teacher = _TeacherBatches(config, pools, derive_seed(seed, "teacher"))

    def objectives(self, step: int, supplies: Supplies) -> list[Objective]:
        config, (turn, which) = self._config, divmod(step, len(self._pools))
        pool = self._pools[which]
        episodes = pool.draw(self._seed, turn * config.batch_size, config.batch_size)
        behaviour = Behaviour(seed=derive_seed(self._seed, step), weights_version=supplies.version)
        sampled = list(supplies.collectors.collect(Job(pool.world.options, episodes, behaviour), supplies.policy))
        objectives: list[Objective] = [ActorCritic(sampled, config.discount, config.entropy_weight)]
        if config.imitation_weight:
            objectives.append(Imitate(self._teacher.batch(step, supplies.collectors), config.imitation_weight))
        return objectives
