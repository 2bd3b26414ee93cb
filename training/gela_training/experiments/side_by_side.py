"""Several whole runs at once, each a Ray task that reserves the cores and the GPU that it needs."""

import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from gela_agent.devices import choose_device
from gela_core import InputError
from gela_core.progress import progress_bar
from gela_training.config.train import TrainConfig
from gela_training.distributed import local_ray
from gela_training.distributed.placement import cores_here

_SAVE_DEADLINE_S = 120  # for interrupted runs to finish their updates and save


@dataclass(frozen=True)
class Room:
    """What each run takes. It depends on the whole sweep and not on what is left of it, so resuming changes nothing."""

    cores: int = 0
    gpus: int = 0
    at_once: int | None = 1  # None: as many as a cluster has room for
    threads: int = 1  # PyTorch's

    @classmethod
    def needed_by(cls, configs: Sequence[TrainConfig], jobs: int | None) -> "Room":
        """`jobs` overrides how many fit. Runs that use an outside simulator or several learners never share."""
        if any(each.world_options.external_simulator or each.learners > 1 for each in configs):
            if jobs not in (None, 1):
                raise InputError("Runs with an outside simulator or several learners go one by one. Leave out --jobs.")
            return cls()
        cores = max(each.replay_threads + each.envs for each in configs)
        devices = {each.device for each in configs}
        gpus = int(any(choose_device(each).type == "cuda" for each in devices))
        if jobs:
            return cls(at_once=jobs, threads=_threads(jobs))
        if any(":" in each for each in devices):  # one GPU, by its number
            return cls()
        if local_ray.joins_cluster():
            return cls(cores, gpus, at_once=None)
        most = min(len(configs), torch.cuda.device_count()) if gpus else len(configs)
        fitting = max(min(cores_here() // cores, most), 1)
        return cls(gpus=gpus, at_once=fitting, threads=_threads(fitting))


def _threads(runs: int) -> int:
    """Returns each run's share of the cores, up to what one run alone has, which OMP_NUM_THREADS may limit."""
    return min(max(cores_here() // runs, 1), torch.get_num_threads())


def side_by_side(
    work: Mapping[str, Callable[[], str]], room: Room, parts: Iterable[str], anywhere: bool
) -> Iterator[tuple[str, str]]:
    """Yields each name with what its work returned, or why it died. Unless `anywhere`, all runs on this machine."""
    with local_ray.connected(parts), progress_bar("runs finished", len(work)) as bar:
        import ray

        task = _remote(room, anywhere)
        waiting = iter(work.items())
        running: dict[Any, str] = {}
        try:
            while bar.done < len(work):
                for name, each in islice(waiting, (room.at_once or len(work)) - len(running)):
                    running[task.options(name=name).remote(each, room.threads)] = name
                for ended in ray.wait(list(running), timeout=1)[0]:  # no longer, so that Ctrl-C is heard
                    bar.update(bar.done + 1)
                    yield running.pop(ended), _result(ended)
        finally:
            for each in running:
                ray.cancel(each)  # as Ctrl-C, so the run saves
            if running:
                ray.wait(list(running), num_returns=len(running), timeout=_SAVE_DEADLINE_S)


def _remote(room: Room, anywhere: bool) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    nodes = [each["Resources"] for each in ray.nodes() if each["Alive"] and (anywhere or each["NodeID"] == here)]
    gpus = min(room.gpus, max(each.get("GPU", 0) for each in nodes))
    cores = min(room.cores, max(each.get("CPU", 0) for each in nodes if each.get("GPU", 0) >= gpus))
    place: Any = "SPREAD" if anywhere else NodeAffinitySchedulingStrategy(here, soft=False)
    return ray.remote(num_cpus=cores, num_gpus=gpus, scheduling_strategy=place)(_in_worker)


def _in_worker(work: Callable[[], str], threads: int) -> str:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores it, and so a cancel
    torch.set_num_threads(threads)
    return work()


def _result(ended: Any) -> str:
    import ray

    try:
        return ray.get(ended, timeout=_SAVE_DEADLINE_S)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, InputError | ModuleNotFoundError) else error from None
    except ray.exceptions.RayError as error:
        return str(error).partition("\n")[0]
