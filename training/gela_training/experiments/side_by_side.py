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

    cores: int
    gpus: int
    at_once: int | None  # None: as many as a cluster has room for
    threads: int  # PyTorch's

    @property
    def alone(self) -> bool:
        return self.at_once == 1

    @classmethod
    def needed_by(cls, configs: Sequence[TrainConfig], jobs: int | None) -> "Room":
        """`jobs` overrides how many fit. Runs that use an outside simulator or several learners never share."""
        if any(each.world_options.external_simulator or each.learners > 1 for each in configs):
            if jobs not in (None, 1):
                raise InputError("Runs with an outside simulator or several learners go one by one. Leave out --jobs.")
            return cls(0, 0, 1, 1)
        cores, devices = max(each.replay_threads + each.envs for each in configs), {each.device for each in configs}
        gpus, here = int(any(choose_device(each).type == "cuda" for each in devices)), cores_here()
        if jobs:
            return cls(0, 0, jobs, _threads(jobs))
        if any(":" in each for each in devices):  # one GPU, by its number
            return cls(0, 0, 1, 1)
        if local_ray.joins_cluster():
            return cls(cores, gpus, None, 1)
        fitting = max(min(here // cores, len(configs), torch.cuda.device_count() if gpus else here), 1)
        return cls(0, gpus, fitting, _threads(fitting))


def _threads(runs: int) -> int:
    """Each run's share of the cores, and no more than one run alone has, which OMP_NUM_THREADS may limit."""
    return min(max(cores_here() // runs, 1), torch.get_num_threads())


def side_by_side(
    work: Mapping[str, Callable[[], str]], room: Room, parts: Iterable[str], anywhere: bool
) -> Iterator[tuple[str, str]]:
    """Each name and what its work returned, or why its process died. Unless `anywhere`, all stays on this machine."""
    with local_ray.connected(parts), progress_bar("runs finished", len(work)) as bar:
        import ray

        task, waiting = _remote(room, anywhere), iter(work.items())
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
