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
