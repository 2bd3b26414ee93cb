"""Dividing the work: which node and GPU each actor gets, and which of a job's routes."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import psutil

from gela_training.data.collector import Job, cut

Share = tuple[int, Sequence[list[int]]]  # an actor's number, and a chunk of routes for it


class ActorPlace(NamedTuple):
    node_id: str
    rank: int  # among its node's actors, which take that node's GPUs in turn
    gpus: int  # that its node has


def cores_here() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()


def place_actors(nodes: Iterable[Mapping[str, Any]], envs: int, renders: bool) -> list[ActorPlace]:
    """Spreads actors over `ray.nodes()` in proportion to their CPUs, or to their GPUs if the world `renders`.

    Nothing is reserved. Ray would pack fractions of a GPU onto the first one, and whole ones are the learners'.
    """
    alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
    kind = "GPU" if renders and any(each.get("GPU") for each in alive.values()) else "CPU"
    sizes = {name: alive[name][kind] for name in sorted(alive) if alive[name].get(kind)} or dict.fromkeys(alive, 1)
    taken = dict.fromkeys(sizes, 0)
    places = []
    for _ in range(envs):
        node = min(sizes, key=lambda name: (taken[name] / sizes[name], -sizes[name]))
        places.append(ActorPlace(node, taken[node], int(alive[node].get("GPU", 0))))
        taken[node] += 1
    return places


def divide_by_count(job: Job, actors: int, size: int) -> Iterator[Share]:
    """Yields chunks for the actors in turn. Each gets an equal stretch of the job's routes, and so few scenes."""
    bounds = np.linspace(0, len(job.routes), actors + 1).round().astype(int).tolist()
    stretches = (cut(job.routes[begin:end], size) for begin, end in pairwise(bounds))
    for turn in zip_longest(*stretches):
        yield from ((actor, routes) for actor, routes in enumerate(turn) if routes)


def divide_by_length(job: Job, actors: int, size: int) -> Iterator[Share]:
    """Returns chunks that give each actor as many of the teacher's steps, in the order that they should begin.

    A chunk's routes are of like length, since the agent that is left last has no other to take turns with.
    """
    scenes = [job.scenes_and_steps[route[0]][0] for route in job.routes]
    steps = [job.scenes_and_steps[route[0]][1] for route in job.routes]
    middles = np.cumsum(steps) - np.divide(steps, 2)
    owners = (middles * actors // sum(steps)).astype(int).tolist()
    ordered = sorted(range(len(steps)), key=lambda route: (owners[route], scenes[route], -steps[route]))
    timed: list[tuple[int, Share]] = []
    for actor, stretch in groupby(ordered, key=owners.__getitem__):
        begins = 0
        for chunk in cut(list(stretch), size):
            timed.append((begins, (actor, [job.routes[route] for route in chunk])))
            begins += sum(steps[route] for route in chunk)
    return (share for _, share in sorted(timed))
