"""Filling a stored round from a simulator that may go down."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from gela_core import SimulatorFault
from gela_envs import Behaviour, Trajectory
from gela_training.data.collector import Collects, reporting_faults
from gela_training.data.splits import Pool
from gela_training.data.store import TrajectoryStore

_ATTEMPTS = count(1)
_log = logging.getLogger(__name__)


def fly_round(
    store: TrajectoryStore,
    number: int,
    pool: Pool,
    episodes: list[int],
    collect: Callable[[list[int], int], Iterator[Trajectory]],
    collectors: Collects,
) -> None:
    """Fly those of the episodes that the round lacks, again and again while that helps. `collect` takes an attempt too.

    If some are lost, one that has been flown is tried. That tells an outage, which ends the run, from episodes that
    cannot be flown, which the round goes on lacking.
    """
    numbers = {pool.world.episode_ids[episode]: episode for episode in episodes}
    stored = store.round(number) if number < store.rounds else ()
    flown = Counter(numbers[each.episode_id] for each in stored if each.episode_id in numbers)
    wanted, attempt, faults = Counter(episodes), 0, list[str]()

    def finished(trajectories: Iterator[Trajectory]) -> Iterator[Trajectory]:
        for each in reporting_faults(trajectories):
            if each.fault:
                faults.append(each.fault)
            else:
                flown[numbers[each.episode_id]] += 1
                yield each

    while True:
        lacking = list((wanted - flown).elements())
        store.extend_round(number, finished(collect(lacking, attempt)), len(lacking))
        if not (left := store.lacking(number)):
            return
        if (proven := next(iter(wanted & flown), None)) is None:
            raise SimulatorFault(f"No episode could be flown. {faults[-1]}")
        lack = f"Round {number} lacks {left:,} of its {len(episodes):,} episodes"
        probe = replace(pool.teacher_job([proven], Behaviour(), False), attempt=(attempt := next(_ATTEMPTS)))
        if fault := "".join(each.fault for each in collectors.collect(probe, None)):
            raise SimulatorFault(f"{lack}. Those flown are kept: mend the simulator, and resume. {fault}")
        if left == len(lacking):
            _log.warning("%s, though the simulator flies others. They are tried again if the run resumes.", lack)
            return
