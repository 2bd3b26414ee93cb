"""The rounds of a run's store, which its stages share. Round 0 is the teacher's, and later ones are DAgger's."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from gela_agent import Policy
from gela_core.progress import tracked
from gela_core.seeds import derive_seed
from gela_envs import Behaviour, Trajectory, World
from gela_training.data.collector import Collects, completed, episode_bytes
from gela_training.data.earlier_flights import EarlierFlights
from gela_training.data.outages import fly_round
from gela_training.data.splits import Pool
from gela_training.data.store import DamagedRound, TrajectoryStore, warn_of_damage
from gela_training.distributed.learner_group import GroupCollectors

Best = Callable[[], tuple[Policy, int]]  # the best policy so far, and its version
Source = Callable[[Collects, Best], Pool]  # of episodes that do not exist until a round needs them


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
        lender: Callable[[], TrajectoryStore | None] = lambda: None,
    ) -> None:
        """`lender` opens a store that may have episodes of round 0. It is not asked once that round is whole."""
        self._lender = lender
        self._folder, self._seed, self._limit_bytes = folder, seed, limit_gb * 1e9
        self._teacher_episodes = teacher_episodes
        self._store: TrajectoryStore | None = None
        # Each round's episodes, who acts in them, and where they are from if not the main split.
        self._planned: list[tuple[int, Behaviour, Source | None]] = []
        self._tried, self._mended = set[int](), set[int]()  # the rounds that this process has collected, and anew

    def plan(
        self, pool: Pool, episodes: int = 0, behaviours: Sequence[Behaviour] = (), source: Source | None = None
    ) -> int:
        """Add a round for each behaviour, or refuse if there would be no room. Returns how many there now are."""
        if not self._planned:
            self._pool, self._planned = pool, [(self._teacher_episodes or len(pool.episodes), Behaviour(1.0), None)]
            if self._folder is not None:
                self._store = TrajectoryStore(self._folder, self._limit_bytes, mending=True)
            due = self._store is not None and (not self._store.rounds or self._store.lacking(0))
            self._lent = self._lender() if due else None
        self._planned += [(episodes, behaviour, source) for behaviour in behaviours if episodes]
        if self._store is not None:
            first, *later = (count for count, *_ in self._planned)
            kept = pool.distinct_routes(pool.draw(self._seed, 0, first)) + sum(later)
            self._store.require_room(kept * episode_bytes(pool.world))
        return len(self._planned)

    def beside_store(self, name: str) -> Path:
        """A place in the run's folder, for a `Source`. Only the leader calls one."""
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
        """A batch from the first so many rounds. `own_share` is an episode's chance of not being from round 0."""
        if (store := self._store) is None:
            return collectors.group.pooled([])
        while True:
            try:
                for number in range(rounds):
                    if number not in self._tried and (number == store.rounds or store.lacking(number)):
                        self._collect(store, number, collisions, collectors.own, best)
                        self._tried.add(number)
                batch = [store[number] for number in _drawn(store, rounds, size, deepcopy(rng), own_share)]
            except DamagedRound as damage:
                if damage.path.parent != self._folder or damage.number in self._mended:
                    raise
                warn_of_damage(damage.path)
                store.empty_round(damage.number)
                self._tried.discard(damage.number)
                self._mended.add(damage.number)
            else:
                return collectors.group.pooled(batch)

    def _collect(self, store: TrajectoryStore, number: int, collisions: bool, collectors: Collects, best: Best) -> None:
        (count, behaviour, source), seed = self._planned[number], derive_seed(self._seed, number)
        pool = source(collectors, best) if source else self._pool
        earlier = (n for n in range(number) if self._planned[n][2] == source)
        drawn = sum(store.count(n + 1) - store.count(n) + store.lacking(n) for n in earlier)
        flights = None if number else EarlierFlights.of(pool.world, pool.teacher_job([], Behaviour(), collisions).world)

        def collected(episodes: list[int], attempt: int = 0) -> Iterator[Trajectory]:
            if number == 0 and self._lent is not None:
                episodes = yield from _borrowed(self._lent, pool.world, episodes)
            if flights:
                episodes = yield from flights.borrow(episodes)
            if not episodes:
                return
            if number == 0 or (source and behaviour.teacher_share == 1):
                policy, job = None, pool.teacher_job(episodes, Behaviour(seed=seed), collisions)
            else:
                policy, version = best()
                job = pool.job(episodes, replace(behaviour, seed=seed, weights_version=version), collisions)
            yield from collectors.collect(replace(job, attempt=attempt), policy)

        episodes = pool.draw(self._seed, drawn, count)
        if pool.world.options.external_simulator:
            fly_round(store, number, pool, episodes, collected, collectors)
        else:
            if number < store.rounds:
                store.empty_round(number)
            with closing(tracked(collected(episodes), f"collecting round {number}", len(episodes))) as ended:
                store.add_round(completed(ended), number)
        if flights and self._folder and self._lent is None:  # a named lender may have had another release's code
            flights.add(self._folder)


def _drawn(
    store: TrajectoryStore, rounds: int, size: int, rng: np.random.Generator, own_share: float | None
) -> list[int]:
    first, end = np.zeros(size, np.int64), np.full(size, store.count(rounds))
    if own_share is not None:
        own = rng.random(size) < own_share
        first[own] = end[~own] = store.count(1)
    return rng.integers(first, end).tolist()


def _borrowed(store: TrajectoryStore, world: World, episodes: list[int]) -> Generator[Trajectory, None, list[int]]:
    """Those of the episodes that are in its round 0, in the same words. Returns the rest."""
    wanted, numbers = Counter(episodes), {world.episode_ids[episode]: episode for episode in episodes}
    for each in store.round(0):
        episode = numbers.get(each.episode_id, -1)
        if wanted[episode] and np.array_equal(each.instruction, world.instruction(episode)):
            wanted[episode] -= 1
            yield each
    return list(wanted.elements())
