"""Whether each node of a cluster could run an actor."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from gela_core import InputError
from gela_training.distributed import local_ray

_DEADLINE_S = 180


class Node(NamedTuple):
    address: str
    cpus: int
    gpus: int
    fault: str  # with its fix; empty if there is none

    def __str__(self) -> str:
        return f"{self.address} ({self.cpus} CPUs, {self.gpus} GPUs) {self.fault or 'runs an actor'}"


def check_nodes(files: Sequence[str | Path]) -> list[Node]:
    """Checks that every node has this release of gela-nav, and the files at the same paths."""
    paths = [str(Path(file).expanduser().absolute()) for file in files]
    nodes = []
    try:
        with local_ray.connected():
            import ray

            alive = [node for node in ray.nodes() if node["Alive"]]
            actors = [local_ray.start_actor(_Probe, node["NodeID"]) for node in alive]
            for node, actor in zip(alive, actors, strict=True):
                try:
                    fault = ray.get(actor.fault.remote(version("gela-nav"), paths), timeout=_DEADLINE_S)
                except ray.exceptions.RayError as error:
                    cause = str(error).strip().splitlines()[-1]
                    fault = f"cannot run an actor ({cause}). Install gela-nav[train] there, and restart its Ray."
                cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
                nodes.append(Node(node["NodeManagerAddress"], cpus, gpus, fault))
                ray.kill(actor)
    except ConnectionError as error:
        raise InputError(f"Cannot join Ray ({error}). Start the cluster, or unset RAY_ADDRESS.") from None
    return nodes


class _Probe:
    def fault(self, release: str, paths: list[str]) -> str:
        if version("gela-nav") != release:
            return f"has gela-nav {version('gela-nav')}, not {release}. Install one release everywhere."
        if missing := [path for path in paths if not Path(path).exists()]:
            return f"has no {missing[0]}. Copy or mount it there, at that path."
        return ""
