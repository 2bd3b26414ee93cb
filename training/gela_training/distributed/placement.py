"""Which node of a cluster each actor runs on, and which GPU its simulators draw with."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import psutil


class Seat(NamedTuple):
    node_id: str
    rank: int  # among its node's actors, which take that node's GPUs in turn
    gpus: int  # that its node has


def cores_here() -> int:
    """That this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()


def seats(nodes: Iterable[Mapping[str, Any]], envs: int, renders: bool) -> list[Seat]:
    """`nodes` are as `ray.nodes()` lists them. They get actors in proportion to their CPUs; if it `renders`, GPUs.

    Nothing is reserved. Ray would pack fractions of a GPU onto the first one, and whole ones are the learners'.
    """
    alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
    kind = "GPU" if renders and any(each.get("GPU") for each in alive.values()) else "CPU"
    sizes = {name: alive[name][kind] for name in sorted(alive) if alive[name].get(kind)} or dict.fromkeys(alive, 1)
    taken, found = dict.fromkeys(sizes, 0), []
    for _ in range(envs):
        node = min(sizes, key=lambda name: (taken[name] / sizes[name], -sizes[name]))
        found.append(Seat(node, taken[node], int(alive[node].get("GPU", 0))))
        taken[node] += 1
    return found
