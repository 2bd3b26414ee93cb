"""Several learners, as workers of Ray Train. The first runs on the driver's node, where the run's folder is."""

import logging
import os
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import closing
from datetime import timedelta
from typing import Any

import psutil
import torch
from torch import distributed

from gela_core import InputError
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Collector
from gela_training.distributed import local_ray
from gela_training.distributed.learner_group import LearnerGroup
from gela_training.distributed.placement import cores_here
from gela_training.distributed.ray_processes import private_folder
from gela_training.engine.learner import replay_threads
from gela_training.engine.replica import Replica
from gela_training.engine.trainer import follow, lead
from gela_training.runs.run import Run

_RESTARTS = 3  # of the whole group, each from the last checkpoint
_STARTS = 10  # tries of a minute each, to find room for the group
_PATIENCE = timedelta(days=2)  # the others wait while the leader collects a whole round of DAgger
_STOP_DEADLINE_S = 60
_log = logging.getLogger(__name__)


def train_together(config: TrainConfig, run: Run, stop_after: int | None) -> None:
    """Ctrl-C asks the leader to save and stop. Ray Train's own handler would abort, so it gets a thread."""
    outcome: Future[None] = Future()

    def fit() -> None:
        try:
            _fit(config, run, stop_after)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    with local_ray.connected(config.part_names):
        threading.Thread(target=fit, daemon=True).start()
        try:
            outcome.result()
        except KeyboardInterrupt:
            run.stop_request.touch()
            wait([outcome], _STOP_DEADLINE_S)
            raise


def _fit(config: TrainConfig, run: Run, stop_after: int | None) -> None:
    from ray import train
    from ray.train.torch import TorchTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    scaling = _scaling(config)
    giving_up = train.FailureConfig(controller_failure_limit=_STARTS)  # type: ignore[call-arg]  # else it never does
    for restarts in range(_RESTARTS + 1):
        with private_folder() as unused:  # a run keeps its own checkpoints
            try:
                TorchTrainer(
                    lambda: _work(config, Run(run.location), stop_after, scaling["use_gpu"]),
                    scaling_config=train.ScalingConfig(**scaling),
                    run_config=train.RunConfig(storage_path=str(unused), failure_config=giving_up),
                    torch_config=_no_process_group(),
                ).fit()
                return
            except train.ControllerError as error:
                raise ChildProcessError(
                    f"Ray could not start {config.learners} learners. Check that their GPUs are free. {error}"
                ) from None
            except train.WorkerGroupError as error:
                leaders_error = error.worker_failures.get(0)
                if isinstance(leaders_error, InputError | OSError | FloatingPointError):
                    raise leaders_error from None
                if restarts == _RESTARTS or run.stop_request.exists():
                    raise
                _log.warning("A learner is lost. All start again from the last checkpoint.")


def _scaling(config: TrainConfig) -> dict[str, Any]:
    import ray

    if ":" in config.device:
        raise InputError(
            f"{config.learners} learners need a GPU each, but --device {config.device} names one. "
            "Pass --device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    gpus = 0 if config.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if gpus and (gpus < config.learners or not torch.cuda.is_available()):
        raise InputError(
            f"{config.learners} learners need a GPU each, one of them on this machine, and Ray has {gpus}. "
            "Lower --learners, or pass --device cpu."
        )
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return {
        "num_workers": config.learners,
        "use_gpu": bool(gpus),
        # Ray's CPUs only gate scheduling, and a learner that waited for a whole one might wait for ever.
        "resources_per_worker": {"GPU": 1} if gpus else {"CPU": 0.01},
        "label_selector": [here] + [{}] * (config.learners - 1),
        "placement_strategy": "PACK" if gpus else "SPREAD",
    }


def _no_process_group() -> Any:
    """Returns a backend without Ray Train's process group, which would listen on every interface. See `_join`."""
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    class Config(TorchConfig):
        backend_cls = type("SharingGpus", (Backend,), {"share_cuda_visible_devices": True})

    return Config()


def _join(on_gpu: bool) -> LearnerGroup:
    """Makes a process group that keeps to the node's own address."""
    import ray
    from ray.train.collective import broadcast_from_rank_zero

    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    group = LearnerGroup(context.get_world_rank(), context.get_world_size())
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    listener = socket.create_server((host, 0)) if group.leads else None
    master, port = broadcast_from_rank_zero(listener and listener.getsockname())
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(master, port, group.size, group.leads, master_listen_fd=descriptor)
    backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
    distributed.init_process_group(backend, store=store, rank=group.rank, world_size=group.size, timeout=_PATIENCE)
    torch.set_num_threads(max(cores_here() // context.get_local_world_size(), 1))
    return group


def _work(config: TrainConfig, run: Run, stop_after: int | None, on_gpu: bool) -> None:
    """The others start from the leader's checkpoint, so they need neither its disk nor the run's first weights."""
    from ray.train.torch import get_device

    group, device = _join(on_gpu), get_device()
    with replay_threads(1 if on_gpu else config.replay_threads) as threads, private_folder() as scratch:
        if group.leads:
            replica = Replica(config, run.last, run.store, device, threads, group)
            replica.save(run.last)
            group.told(run.last.read_bytes())
            lead(replica, run, stop_after)
        else:
            last = scratch / run.last.name
            last.write_bytes(group.told())
            with closing(Collector(config.agents)) as collector:
                follow(Replica(config, last, None, device, threads, group), collector)
    distributed.destroy_process_group()
