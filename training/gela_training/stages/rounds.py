"""The rounds of a run's store, which its stages share. Round 0 is the teacher's, and later ones are DAgger's."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gela_agent import Policy
from gela_core import SimulatorFault
from gela_core.progress import tracked
from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory
from gela_training.data.collector import Collects, completed, episode_bytes, reporting_faults
from gela_training.data.earlier_runs import EarlierRuns
from gela_training.data.splits import Pool
from gela_training.data.store import DamagedRound, TrajectoryStore, warn_of_damage
from gela_training.distributed.learner_group import GroupCollectors

Best = Callable[[], tuple[Policy, int]]  # the best policy so far, and its version
Source = Callable[[Collects, Best], Pool]  # of episodes that do not exist until a round needs them
_ATTEMPTS = count(1)
_log = logging.getLogger(__name__)


class _PlannedRound(NamedTuple):
    episodes: int
    behaviour: Behaviour
    source: Source | None = None  # None is the main split


class Rounds:
    """Stages plan their rounds in order, and each round is collected when it is first needed.

    Of several learners only the leader has a `folder`, and it hands each batch to the others.
    """

    def __init__(
        self,
        folder: Path | None,
        seed: int,
        teacher_episodes: int | None,
        limit_gb: float,
        named_store: Callable[[], Path | None] = lambda: None,
    ) -> None:
        """`named_store` finds another run's store to copy round 0 from. It is not asked once that round is whole."""
        self._folder = folder
        self._seed = seed
        self._teacher_episodes = teacher_episodes
        self._limit_bytes = limit_gb * 1e9
        self._find_named_store = named_store
        self._named_store: Path | None = None
        self._store: TrajectoryStore | None = None
        self._planned: list[_PlannedRound] = []
        self._collected: set[int] = set()  # by this process, though a simulator may have lost some of their episodes
        self._found_damaged: set[int] = set()

    def plan(
        self, pool: Pool, episodes: int = 0, behaviours: Sequence[Behaviour] = (), source: Source | None = None
    ) -> int:
        """Adds a round for each behaviour, or refuses if there would be no room. Returns how many there now are."""
        if not self._planned:
            self._plan_round_zero(pool)
        if episodes:
            self._planned += [_PlannedRound(episodes, behaviour, source) for behaviour in behaviours]
        if self._store is not None:
            first, *later = (planned.episodes for planned in self._planned)
            kept = pool.distinct_routes(pool.draw(self._seed, 0, first)) + sum(later)
            self._store.require_room(kept * episode_bytes(pool.world))
        return len(self._planned)

    def _plan_round_zero(self, pool: Pool) -> None:
        self._pool = pool
        self._planned.append(_PlannedRound(self._teacher_episodes or len(pool.episodes), Behaviour(teacher_share=1.0)))
        if self._folder is not None:
            self._store = TrajectoryStore(self._folder, self._limit_bytes, mending=True)
            if not self._store.rounds or self._store.lacking(0):
                self._named_store = self._find_named_store()

    def beside_store(self, name: str) -> Path:
        """Returns a path in the run's folder, for a `Source`. Only the leader calls one."""
        assert self._folder is not None
        return self._folder.absolute().with_name(name)

    def sample(
        self,
        rounds: int,
        size: int,
        rng: np.random.Generator,
        collisions: bool,
        collectors: GroupCollectors,
        best: Best,
        own_share: float | None = None,
    ) -> list[Trajectory]:
        """Returns a batch from the first so many rounds. `own_share` is an episode's chance of not being from round 0.

        A round that turns out to be damaged is collected again, once.
        """
        store = self._store
        if store is None:
            return collectors.group.pooled([])
        while True:
            try:
                for number in range(rounds):
                    if number not in self._collected and (number == store.rounds or store.lacking(number)):
                        self._collect(store, number, collisions, collectors.own, best)
                        self._collected.add(number)
                drawn = _draw(store, rounds, size, deepcopy(rng), own_share)  # a second try draws the same
                return collectors.group.pooled([store[number] for number in drawn])
            except DamagedRound as damage:
                if damage.number in self._found_damaged:
                    raise
                warn_of_damage(damage.path)
                store.empty_round(damage.number)
                self._collected.discard(damage.number)
                self._found_damaged.add(damage.number)

    def _collect(self, store: TrajectoryStore, number: int, collisions: bool, collectors: Collects, best: Best) -> None:
        size, behaviour, source = self._planned[number]
        seed = derive_seed(self._seed, number)
        pool = source(collectors, best) if source else self._pool
        same_source = [earlier for earlier in range(number) if self._planned[earlier].source == source]
        drawn_before = sum(store.count(each + 1) - store.count(each) + store.lacking(each) for each in same_source)
        earlier_runs = None
        if number == 0:
            teacher_options = pool.teacher_job([], Behaviour(), collisions).world
            earlier_runs = EarlierRuns(pool.world, teacher_options, self._named_store)

        def collect(episodes: list[int], attempt: int = 0) -> Iterator[Trajectory]:
            if earlier_runs:
                episodes = yield from earlier_runs.borrow(episodes)
            if not episodes:
                return
            if number == 0 or (source and behaviour.teacher_share == 1):
                policy = None
                job = pool.teacher_job(episodes, Behaviour(seed=seed), collisions)
            else:
                policy, version = best()
                job = pool.job(episodes, replace(behaviour, seed=seed, weights_version=version), collisions)
            yield from collectors.collect(replace(job, attempt=attempt), policy)

        episodes = pool.draw(self._seed, drawn_before, size)
        if pool.world.options.external_simulator:
            _fly_round(store, number, pool, episodes, collect, collectors)
        else:
            if number < store.rounds:
                store.empty_round(number)
            with closing(tracked(collect(episodes), f"collecting round {number}", len(episodes))) as ended:
                store.add_round(completed(ended), number)
        if earlier_runs:
            earlier_runs.offer(store.folder)


def _draw(store: TrajectoryStore, rounds: int, size: int, rng: np.random.Generator, share: float | None) -> list[int]:
    """Returns trajectories' numbers. With a `share`, each has that chance of being from after round 0."""
    low = np.zeros(size, np.int64)
    high = np.full(size, store.count(rounds))
    if share is not None:
        is_later = rng.random(size) < share
        low[is_later] = store.count(1)
        high[~is_later] = store.count(1)
    return rng.integers(low, high).tolist()


def _fly_round(
    store: TrajectoryStore,
    number: int,
    pool: Pool,
    episodes: list[int],
    collect: Callable[[list[int], int], Iterator[Trajectory]],
    collectors: Collects,
) -> None:
    """Flies those of the episodes that the round lacks, pass after pass while that helps.

    `collect` takes episodes and a `Job.attempt`. If some are lost, one that has been flown is tried again. That tells
    an outage, which ends the run, from episodes that cannot be flown, which the round goes on lacking.
    """
    numbers = {pool.world.episode_ids[episode]: episode for episode in episodes}
    stored = store.round(number) if number < store.rounds else ()
    flown = Counter(numbers[each.episode_id] for each in stored if each.episode_id in numbers)
    wanted = Counter(episodes)
    faults: list[str] = []

    def finished(trajectories: Iterator[Trajectory]) -> Iterator[Trajectory]:
        for each in reporting_faults(trajectories):
            if each.fault:
                faults.append(each.fault)
            else:
                flown[numbers[each.episode_id]] += 1
                yield each

    attempt = 0
    fruitless = 0  # passes in a row, each after the simulator was seen to work
    while fruitless < 2:
        lacking = list((wanted - flown).elements())
        tried = _later_halves(pool, lacking) if fruitless else lacking
        with closing(tracked(collect(tried, attempt), f"collecting round {number}", len(tried))) as ended:
            store.extend_round(number, finished(ended), len(lacking))
        left = store.lacking(number)
        if not left:
            return
        flyable = list(wanted & flown)
        if not flyable:
            raise SimulatorFault(f"No episode could be flown. {faults[-1]}")
        fruitless = fruitless + 1 if attempt and left == len(lacking) else 0
        attempt = next(_ATTEMPTS)
        lack = f"Round {number} lacks {left:,} of its {len(episodes):,} episodes"
        probe = replace(pool.teacher_job(flyable[:1], Behaviour(), collisions=False), attempt=attempt)
        fault = "".join(each.fault for each in collectors.collect(probe, None))
        if fault:
            raise SimulatorFault(f"{lack}. Those flown are kept: mend the simulator, and resume. {fault}")
    _log.warning("%s, though the simulator flies others. They are tried again if the run resumes.", lack)


def _later_halves(pool: Pool, episodes: list[int]) -> list[int]:
    """Returns the later half of each scene's episodes, in the job's order. A scene is given up if its first ones fail.

    Actors with the ResNets fly the longest first, so there a half may still begin with one that failed.
    """
    ordered = pool.job(episodes, Behaviour(), collisions=False).episodes
    scenes = (list(in_scene) for _, in_scene in groupby(ordered, key=pool.world.episode_scenes.item))
    return [episode for in_scene in scenes for episode in in_scene[(len(in_scene) + 1) // 2 :]]
