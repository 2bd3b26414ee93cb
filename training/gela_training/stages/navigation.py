"""The stages of a run. Each is a way to collect, and the objectives to take on what was collected."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from gela_agent import Policy
from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory
from gela_training.config.train import DaggerConfig, RlConfig, StageConfig, TrainConfig
from gela_training.data.collector import Collects, episode_bytes, in_order, require_some_flown
from gela_training.data.splits import Pool, Splits
from gela_training.data.store import TrajectoryStore
from gela_training.distributed.learner_group import GroupCollectors
from gela_training.stages.objectives import ActorCritic, Imitate, Objective

# The teacher needs no weights, so many batches of it are collected at once.
_TEACHER_BLOCK_EPISODES, _TEACHER_BLOCK_BYTES = 2048, 1e9


@dataclass(frozen=True)
class StepContext:
    """What the trainer lends a stage for a step."""

    collectors: GroupCollectors
    policy: Policy
    version: int  # how many updates the policy has had
    best: Callable[[], tuple[Policy, int]]  # the best policy so far, and its version


class Stage(Protocol):
    def objectives(self, step: int, context: StepContext) -> list[Objective]:
        """What to learn from at a step, counted from 0. It depends on no earlier call, so a run can resume."""

    def validates_after(self, steps: int) -> bool:
        """Whether the stage needs a validation now, besides the regular ones."""
        return False

    def own_validation(self, collectors: Collects) -> dict[str, float] | None:
        """The figures of a stage that is not judged by navigating."""
        return None


def navigation_stages(config: TrainConfig, splits: dict[str, Splits], store: Path | None) -> dict[str, Stage]:
    """All but pre-training."""
    active = {name: stage for name, stage in config.active_stages.items() if name != "pretrain"}
    weight = config.inflection_weight
    stored = "imitation" in active and config.imitation.from_store
    keeper = "dagger" if "dagger" in active else "imitation" if stored else None
    rounds = _Rounds(config, splits[keeper].training[0], store) if keeper else None
    stages: dict[str, Stage] = {}
    for name, stage in active.items():
        seed, pools = derive_seed(config.seed, name), splits[name].training
        if isinstance(stage, RlConfig):
            stages[name] = Reinforcement(stage, pools, seed, weight)
        elif rounds and (stored or isinstance(stage, DaggerConfig)):
            stages[name] = Aggregation(stage, rounds, seed, weight)
        else:
            stages[name] = Imitation(_TeacherBatches(stage, pools, seed), weight)
    return stages


def _completed(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """Leave out what a failed simulator cut short."""
    return (trajectory for trajectory in require_some_flown(trajectories) if not trajectory.fault)


class _TeacherBatches:
    """Batches of the teacher's episodes, taken from each pool in turn."""

    def __init__(self, config: StageConfig, pools: list[Pool], seed: int) -> None:
        self._config, self._pools, self._seed = config, pools, seed
        self._block_episodes = int(min(_TEACHER_BLOCK_EPISODES, _TEACHER_BLOCK_BYTES / episode_bytes(pools[0].world)))
        self._blocks: dict[int, tuple[int, list[Trajectory]]] = {}  # the latest of each pool

    def batch(self, step: int, collectors: Collects) -> list[Trajectory]:
        turn, which = divmod(step, len(self._pools))
        pool, size = self._pools[which], self._config.batch_size
        batches = max(min(self._block_episodes, len(pool.episodes)) // size, 1)
        block, index = divmod(turn, batches)
        if which not in self._blocks or self._blocks[which][0] != block:
            episodes = pool.draw(self._seed, block * batches * size, batches * size)
            job = pool.teacher_job(episodes, Behaviour(seed=derive_seed(self._seed, block)), self._config.collisions)
            self._blocks[which] = block, in_order(episodes, pool.world, collectors.collect(job, None))
        return list(_completed(self._blocks[which][1][index * size : (index + 1) * size]))


class _Rounds:
    """The store, filled on demand. Round 0 is the teacher's, and later ones are DAgger's.

    In a group only the leader has one, and it hands each batch to the others.
    """

    def __init__(self, config: TrainConfig, pool: Pool, folder: Path | None) -> None:
        self._config, self._pool, self._seed = config.dagger, pool, derive_seed(config.seed, "rounds")
        self._teacher_episodes = config.dagger.teacher_episodes or len(pool.episodes)
        self._store = None if folder is None else TrajectoryStore(folder, config.dagger.store_limit_gb * 1e9)
        later = config.dagger.rounds * config.dagger.episodes_per_round if "dagger" in config.active_stages else 0
        first = pool.distinct_routes(pool.draw(self._seed, 0, self._teacher_episodes))
        if self._store is not None:
            self._store.require_room((first + later) * episode_bytes(pool.world))

    def sample(
        self, rounds: int, stage: StageConfig, rng: np.random.Generator, context: StepContext
    ) -> list[Trajectory]:
        """A batch from the first so many rounds."""
        if (store := self._store) is None:
            return context.collectors.group.pooled([])
        while store.rounds < rounds:
            store.add_round(_completed(self._collect(store, stage.collisions, context)))
        numbers = rng.integers(store.count(rounds), size=stage.batch_size).tolist()
        return context.collectors.group.pooled(store[number] for number in numbers)

    def _collect(self, store: TrajectoryStore, collisions: bool, context: StepContext) -> Iterator[Trajectory]:
        """The store's next round."""
        round_number, collectors = store.rounds, context.collectors.own
        config, seed = self._config, derive_seed(self._seed, round_number)
        if round_number == 0:
            policy, count, behaviour = None, self._teacher_episodes, Behaviour(seed=seed)
        else:
            (policy, version), count = context.best(), config.episodes_per_round
            share = config.teacher_share * config.teacher_share_decay ** (round_number - 1)
            behaviour = Behaviour(teacher_share=share, seed=seed, weights_version=version)
        episodes = self._pool.draw(self._seed, len(store), count)
        if policy is None:
            return collectors.collect(self._pool.teacher_job(episodes, behaviour, collisions), None)
        return collectors.collect(self._pool.job(episodes, behaviour, collisions), policy)


@dataclass
class Imitation(Stage):
    teacher: _TeacherBatches
    inflection_weight: float | None

    def objectives(self, step: int, context: StepContext) -> list[Objective]:
        return [Imitate(self.teacher.batch(step, context.collectors), 1.0, self.inflection_weight)]


@dataclass
class Aggregation(Stage):
    """Imitation from the store. In DAgger, each new round is collected just before its first step."""

    config: StageConfig
    rounds: _Rounds
    seed: int
    inflection_weight: float | None

    def objectives(self, step: int, context: StepContext) -> list[Objective]:
        rounds = 2 + step // self.config.steps_per_round if isinstance(self.config, DaggerConfig) else 1
        batch = self.rounds.sample(rounds, self.config, np.random.default_rng([self.seed, step]), context)
        return [Imitate(batch, 1.0, self.inflection_weight)]

    def validates_after(self, steps: int) -> bool:
        return isinstance(self.config, DaggerConfig) and steps % self.config.steps_per_round == 0


class Reinforcement(Stage):
    """Episodes are sampled by the very weights that learn from them, so they need no importance weights."""

    def __init__(self, config: RlConfig, pools: list[Pool], seed: int, inflection_weight: float | None) -> None:
        self._config, self._pools, self._seed, self._inflection_weight = config, pools, seed, inflection_weight
        self._teacher = _TeacherBatches(config, pools, derive_seed(seed, "teacher"))

    def objectives(self, step: int, context: StepContext) -> list[Objective]:
        config, (turn, which) = self._config, divmod(step, len(self._pools))
        pool = self._pools[which]
        episodes = pool.draw(self._seed, turn * config.batch_size, config.batch_size)
        behaviour = Behaviour(seed=derive_seed(self._seed, step), weights_version=context.version)
        sampled = context.collectors.collect(pool.job(episodes, behaviour, config.collisions), context.policy)
        objectives: list[Objective] = [ActorCritic(list(_completed(sampled)), config.discount, config.entropy_weight)]
        if config.imitation_weight:
            batch = self._teacher.batch(step, context.collectors)
            objectives.append(Imitate(batch, config.imitation_weight, self._inflection_weight))
        return objectives
