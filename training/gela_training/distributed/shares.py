"""Dividing a job's routes into chunks for the actors. Each takes one stretch of the job, and so few scenes."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, zip_longest

import numpy as np

from gela_training.data.collector import Job

Routes = Sequence[list[int]]
Share = tuple[int, Routes]  # an actor's number, and a chunk for it


def by_count(job: Job, actors: int, size: int) -> Iterator[Share]:
    """As many routes for each, and the actors in turn."""
    bounds = np.linspace(0, len(job.routes), actors + 1).round().astype(int).tolist()
    stretches = (_cut(job.routes[begin:end], size) for begin, end in pairwise(bounds))
    for turn in zip_longest(*stretches):
        yield from ((actor, routes) for actor, routes in enumerate(turn) if routes)


def by_length(job: Job, actors: int, size: int) -> Iterator[Share]:
    """As many of the teacher's steps for each, in the order that the chunks should begin.

    A chunk's routes are of like length, since the agent that is left last has no other to take turns with.
    """
    scenes, steps = zip(*(job.scenes_and_steps[route[0]] for route in job.routes), strict=True)
    owners = ((np.cumsum(steps) - np.divide(steps, 2)) * actors // sum(steps)).astype(int).tolist()
    ordered = sorted(range(len(steps)), key=lambda route: (owners[route], scenes[route], -steps[route]))
    timed: list[tuple[int, Share]] = []
    for actor, stretch in groupby(ordered, key=owners.__getitem__):
        begins = 0
        for chunk in _cut(list(stretch), size):
            timed.append((begins, (actor, [job.routes[route] for route in chunk])))
            begins += sum(steps[route] for route in chunk)
    return (share for _, share in sorted(timed))


def _cut(items: Sequence, size: int) -> list[Sequence]:
    return [items[first : first + size] for first in range(0, len(items), size)]
