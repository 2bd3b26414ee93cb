"""Eight Ray actors with two agents each, against the same cores without Ray."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import psutil
import torch
from benchmarks.speed.harness import Settings, Side, figure, interleaved, print_ratio, print_row

from gela_agent import Policy
from gela_envs import Behaviour, Trajectory, rollout
from gela_envs.aerial.records import row_pose
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.options import AerialOptions
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.pose import Pose
from gela_training import preset
from gela_training.data.collector import Collector, Job
from gela_training.distributed.actors import collectors
from gela_training.engine.initial_policy import initial_policy
from gela_training.engine.run_splits import open_splits

CORES = len(os.sched_getaffinity(0))


def city(settings: Settings) -> None:
    """The bare renderer draws both frames at every pose of the same flights."""
    options = AERIAL.options(split="val_unseen")
    world, poses_only = options.open(), replace(options, simulator="none").open()
    flights = list({flight: episode for episode, flight in enumerate(world.dataset.flights.tolist())}.values())[::4]
    flown = rollout(poses_only, None, flights, Behaviour())
    poses = [
        (scene, row_pose(row))
        for scene, each in zip(world.episode_scenes[flights].tolist(), flown, strict=True)
        for row in each.route
    ]
    job = Job.of(world, flights, Behaviour(keep_observations=False))
    with ExitStack() as held:
        bare = _in_plain_processes(held, _render, [poses[core::CORES] for core in range(CORES)])
        ours = on_ray(held, job, None, lambda each: len(each.route))
        timings = interleaved({"ours": ours, "bare": bare}, settings.rounds or 3)
    print_ratio("Built-in city, 8 × 2; against the bare renderer", timings["ours"], timings["bare"], "frames", 0.7)
    details = "The supplement has 400 to 1,600 for Unreal on 4 A100s, whose picture is far richer"
    print_row("Its frames a second", figure(timings["ours"].rate), details=details)


def ray(settings: Settings) -> None:
    """A round of DAgger in the houses. Each plain process has two agents too, and sends its trajectories back."""
    policy, pool = untrained("houses-demo")
    job = pool.job(pool.episodes[:1000].tolist(), Behaviour(teacher_share=0.5), False)
    with ExitStack() as held:
        plain = _in_plain_processes(
            held, _collect, [replace(job, routes=job.routes[core::CORES]) for core in range(CORES)]
        )
        ours = on_ray(held, job, policy, lambda each: each.decisions)
        timings = interleaved({"ours": ours, "plain": plain}, settings.rounds or 3)
    work = f"Collection on Ray, 8 × 2, with a policy; against {CORES} plain processes"
    print_ratio(work, timings["ours"], timings["plain"], "steps", 0.85)


@cache
def untrained(name: str, **changes: object) -> tuple[Policy, object]:
    """A preset's first policy, and its training episodes."""
    config = replace(preset(name), **changes)
    splits = open_splits(config, None)
    return initial_policy(config, splits, None, resuming=False).eval(), splits[""].training[0]


def on_ray(held: ExitStack, job: Job, policy: Policy | None, units: Callable[[Trajectory], int]) -> Side:
    before = psutil.Process().children(recursive=True)
    pool = held.enter_context(collectors(8, 2, job.world))
    return Side(
        lambda: sum(map(units, pool.collect(job, policy))),
        lambda: set(psutil.Process().children(recursive=True)) - set(before),
    )


def _in_plain_processes(held: ExitStack, work: Callable, shares: list) -> Side:
    pool = held.enter_context(ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")))
    list(pool.map(work, shares))
    processes = psutil.Process().children()
    return Side(lambda: sum(units for units, _ in pool.map(work, shares)), lambda: processes)


def _render(poses: list[tuple[int, Pose]]) -> tuple[int, None]:
    for scene, pose in poses:
        for size in (AerialOptions.rgb_size, AerialOptions.depth_size):
            render(build_city(scene), pose, size, size)
    return len(poses), None


@cache
def _collector() -> Collector:
    torch.set_num_threads(1)
    return Collector(2)


def _collect(job: Job) -> tuple[int, list[bytes]]:
    walked = list(_collector().collect(job, untrained("houses-demo")[0]))
    return sum(each.decisions for each in walked), [each.to_bytes() for each in walked]
