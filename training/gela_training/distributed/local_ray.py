"""Connecting to Ray, and starting a private one that stays on loopback."""

import logging
import os
import secrets
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import packages_distributions
from pathlib import Path
from types import ModuleType
from typing import Any

from gela_core.registry import module_of
from gela_core.signals import children_deaf_to_hangups, termination_as_interrupt
from gela_sim_bridge.unreal.adapters import VISIBLE_GPUS
from gela_training.distributed.ray_processes import lifeline, watched

_OBJECT_STORE_BYTES = 2 * 2**30  # a ceiling; left alone, Ray would reserve 30% of the memory
_TOKEN = secrets.token_hex(32)  # a process reads its token once, so each Ray that it starts must have the same
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # it posts one last report even when disabled
    "RAY_enable_worker_prestart": "0",  # those workers would lack our runtime_env, so no actor could use them
    "RAY_prestart_worker_first_driver": "0",  # likewise
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes loopback the node's address
}
_GPUS_LEFT_ALONE = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}  # Ray can be set to hide all from such actors
_PLAIN_LOGS = {"RAY_COLOR_PREFIX": "0", "RAY_DEDUP_LOGS": "0"}  # it takes two runs' progress for one line, repeated


@contextmanager
def connected(parts: Iterable[str] = ()) -> Iterator[None]:
    """Use the Ray that this process has joined, or that `RAY_ADDRESS` names; otherwise start one.

    `parts` are names such as "my.module:NAME". Actors can import those modules: a cluster's nodes are sent them.
    """
    joining = joins_cluster()
    with _environment(_PLAIN_LOGS if joining else _PLAIN_LOGS | _PRIVATE):
        import ray  # only now, because it reads those settings on import

        with ExitStack() as held:
            if joining and not ray.is_initialized():
                modules = _own_modules(parts)
                held.callback(ray.shutdown, wait_for_processes=True)
                ray.init(logging_level=logging.ERROR, runtime_env={"py_modules": modules} if modules else None)
            elif not ray.is_initialized():
                home, end_with_us = held.enter_context(lifeline())
                # Ray lets everyone write to the folder that it makes there, but nobody else can get that far.
                held.enter_context(_environment({"RAY_TMPDIR": str(home)}))
                held.callback(ray.shutdown, wait_for_processes=True)
                with children_deaf_to_hangups():
                    _start_private(home, _own_modules(parts))
                held.enter_context(watched(home, end_with_us))
            with termination_as_interrupt():  # Ray has set a handler of its own
                yield


def joins_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def start_actor(kind: type, node_id: str, *arguments: object, same_gpus: bool = True, **options: Any) -> Any:
    """Starts an actor that reserves nothing: eight actors that each asked for a CPU would never start on two cores.

    With `same_gpus`, an actor on this process's node sees the GPUs that this process sees, by the same numbers. Any
    other sees those of its node.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    settings = dict(_GPUS_LEFT_ALONE)
    is_here = node_id == ray.get_runtime_context().get_node_id()
    if same_gpus and is_here and VISIBLE_GPUS in os.environ:
        settings[VISIBLE_GPUS] = os.environ[VISIBLE_GPUS]
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    options |= {"num_cpus": 0, "scheduling_strategy": there, "runtime_env": {"env_vars": settings}}
    return ray.remote(kind).options(**options).remote(*arguments)


def _own_modules(parts: Iterable[str]) -> list[ModuleType | str]:
    """Returns each part's top-level module or package, unless that is installed."""
    without_settings = (part.partition("{")[0] for part in parts)
    names = {part.partition(":")[0].partition(".")[0] for part in without_settings if ":" in part}
    names = {name for name in names - {"__main__", *sys.stdlib_module_names} if not name.startswith("gela_")}
    modules = [module_of(name) for name in sorted(names - packages_distributions().keys())] if names else []
    return [next(iter(module.__path__)) if hasattr(module, "__path__") else module for module in modules]


def _start_private(home: Path, modules: list[ModuleType | str]) -> None:
    import ray
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case the caller imported Ray before the variable was set
    # A head asks cloud metadata addresses where it is, unless it finds this file in its home.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    token = home / ".ray" / "auth_token"  # Ray would make one, but not quietly
    token.parent.mkdir(mode=0o700)
    token.touch(mode=0o600)
    token.write_text(_TOKEN)
    workers = {"HOME": str(Path.home())}  # they need the real one, where the caches are
    if folders := [str(Path(each if isinstance(each, str) else str(each.__file__)).parent) for each in modules]:
        workers["PYTHONPATH"] = os.pathsep.join([os.environ.get("PYTHONPATH", ""), *folders]).lstrip(os.pathsep)
    with _environment({"HOME": str(home)}):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            runtime_env={
                "env_vars": workers | {"RAY_AUTH_TOKEN_PATH": str(token)},
                "py_executable": shlex.quote(sys.executable),  # Ray gives it to a shell as it is, spaces and all
            },
        )


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
