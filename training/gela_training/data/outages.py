"""Filling a stored round from a simulator that may go down."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, groupby

from gela_core import SimulatorFault
from gela_core.progress import tracked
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

    fruitless = 0  # passes in a row, each after the simulator was seen to work
    while fruitless < 2:
        lacking = list((wanted - flown).elements())
        tried = _later_halves(pool, lacking) if fruitless else lacking
        with closing(tracked(collect(tried, attempt), f"collecting round {number}", len(tried))) as ended:
            store.extend_round(number, finished(ended), len(lacking))
        if not (left := store.lacking(number)):
            return
        if (proven := next(iter(wanted & flown), None)) is None:
            raise SimulatorFault(f"No episode could be flown. {faults[-1]}")
        fruitless = fruitless + 1 if attempt and left == len(lacking) else 0
        lack, attempt = f"Round {number} lacks {left:,} of its {len(episodes):,} episodes", next(_ATTEMPTS)
        probe = replace(pool.teacher_job([proven], Behaviour(), False), attempt=attempt)
        if fault := "".join(each.fault for each in collectors.collect(probe, None)):
            raise SimulatorFault(f"{lack}. Those flown are kept: mend the simulator, and resume. {fault}")
    _log.warning("%s, though the simulator flies others. They are tried again if the run resumes.", lack)


def _later_halves(pool: Pool, episodes: list[int]) -> list[int]:
    """Of each scene's, in the job's order. A scene is given up if its first ones fail.

    Actors with the ResNets fly the longest first, so there a half may still begin with one that failed.
    """
    ordered = pool.job(episodes, Behaviour(), False).episodes
    scenes = (list(some) for _, some in groupby(ordered, key=pool.world.episode_scenes.item))
    return [episode for some in scenes for episode in some[(len(some) + 1) // 2 :]]
