"""The way from a simulator through the frozen ResNets, for eight actors with two agents each."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from benchmarks.speed.collection import CORES, on_ray
from benchmarks.speed.harness import Settings, Side, Timing, figure, interleaved, print_ratio, print_row, repeated
from benchmarks.speed.released import RELEASE, at_release

from gela_agent import Eyes, Interface, RecurrentConfig
from gela_agent.encoders.frame_encoder import CELLS, encoded_by, with_frame_encoder
from gela_agent.encoders.resnets import FrozenResNets
from gela_agent.policies.recurrent import CrossModalAttention
from gela_envs import Behaviour
from gela_envs.aerial.task import AERIAL, AerialTask
from gela_envs.aerial.world.world import AerialWorld
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_sim_bridge.simulator import Frame
from gela_training.data.collector import Job
from gela_training.data.splits import Pool
from gela_training.distributed import local_ray
from gela_training.distributed.actors import collectors
from gela_training.distributed.frame_servers import FrameServers
from gela_training.distributed.learner_group import ALONE, GroupCollectors
from gela_training.stages.rounds import Rounds

_ACTORS, _AGENTS = 8, 2
_EYES = Eyes(depth_weights="random")  # which are as fast as any
_SPLIT, _STEPS = "val_unseen", 20
_FRAME_S, _BATCH_S = 0.02, 0.01
_RELEASED = f"""
import sys
from gela_agent.aerial.eyes import Eyes, SeeingOptions
from gela_envs import Behaviour
from gela_envs.aerial.options import AerialOptions
from gela_training.actors import collectors
from gela_training.collector import Job
options = SeeingOptions.of(AerialOptions(split={_SPLIT!r}, max_steps={_STEPS}), Eyes())
job = Job.of(options.open(), map(int, sys.argv[1:]), Behaviour())
with collectors({_ACTORS}, {_AGENTS}, options) as pool:
    for _ in sys.stdin:
        print(sum(each.states for each in pool.collect(job, None)))
"""


def resnets(settings: Settings) -> None:
    """The starts of the teacher's flights in the built-in cities. The bare encoder has their frames drawn already."""
    torch.set_num_threads(CORES)
    eyes, options = _EYES, AERIAL.options(split=_SPLIT, max_steps=_STEPS)
    world = with_frame_encoder(options, eyes, settings.device).open(_ACTORS * _AGENTS)
    flights, slots = np.array(world.dataset.first_episodes[: world.agents]), np.arange(world.agents)
    world.start(slots, flights, slots.astype(np.uint64))
    shown = [world.world.observe(slots)[name] for name in ("rgb", "depth")]
    encode = eyes.encoder_on(settings.device)
    exact = FrozenResNets(eyes.colour_model, eyes.named_depth_weights())(*map(torch.as_tensor, shown))
    errors = [np.linalg.norm(a - b.numpy()) / b.norm() for a, b in zip(encode(*shown), exact, strict=True)]
    print_row("The encoder's error, against PyTorch in float32", "{:.1e} in colour, {:.1e} in depth".format(*errors))
    with ExitStack() as held:
        (released := at_release(held, _RELEASED, *flights)).work()  # first, so its processes do not count as ours
        sides = {"ours": on_ray(held, Job.of(world, flights, Behaviour()), None, lambda each: each.states)}
        sides["bare"] = repeated(partial(encode, *shown), _STEPS, world.agents)
        timings = interleaved(sides | {"released": released}, settings.rounds or 3)
    work = "Collecting with the ResNets, 8 × 2; against"
    print_ratio(f"{work} {RELEASE}", timings["ours"], timings["released"], "frames", 2)
    print_ratio(f"{work} the bare encoder", timings["ours"], timings["bare"], "frames", 0.85)


def encoder(settings: Settings) -> None:
    """From frames in memory to features in memory. The weights are random, so nothing is downloaded."""
    from transformers import ResNetConfig, ResNetForImageClassification

    on_cpu, rng = settings.device == "cpu", np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        ResNetForImageClassification(ResNetConfig()).save_pretrained(folder)
        encode = (eyes := replace(_EYES, colour_model=folder)).encoder_on(settings.device)
        for count in (16,) if on_cpu else (16, 64):
            rgb = rng.integers(256, size=(count, eyes.rgb_size, eyes.rgb_size, 3), dtype=np.uint8)
            depth = rng.random((count, eyes.depth_size, eyes.depth_size, 1), np.float32)
            side = repeated(partial(encode, rgb, depth), 3 if on_cpu else 50, count)
            rate = interleaved({"": side}, settings.rounds or 3)[""].rate
            target = ("≥ 3,000", rate >= 3000) if count == 64 else None
            print_row(
                f"Frames a second through the ResNets on {settings.device}, {count} at once", figure(rate), target
            )


def overlap(settings: Settings) -> None:
    """Every flight of a split, whole. The simulators and the encoder only sleep. Alone, the simulators never wait."""
    options = with_frame_encoder(SLEEPING.options(split=_SPLIT, simulator="unreal://asleep"), _EYES)
    world = encoded_by(options, lambda eyes, device, *frames: _sleeping_encoder(eyes, device)(*frames)).open()
    job = Job.of(world, world.dataset.first_episodes, Behaviour(teacher_share=1.0), options)
    policy, simulator = CrossModalAttention(Interface.of(world), RecurrentConfig(128)), _SleepingSimulator(options)

    def alone() -> float:
        with ThreadPoolExecutor(_ACTORS) as threads:
            return len(list(threads.map(lambda _: simulator.capture(0, 0, None), range(200 * _ACTORS))))

    def sleeping_pool():
        from gela_training.distributed.actor_pool import ActorPool  # only once Ray's settings are made

        return ActorPool(_ACTORS, _AGENTS, True, False, FrameServers(_ACTORS, _sleeping_encoder))

    with local_ray.connected([options.task.name]), closing(sleeping_pool()) as pool:

        def flying(agent: object) -> Side:
            list(pool.collect(replace(job, routes=job.routes[: _ACTORS * _AGENTS]), agent))
            return Side(lambda: sum(each.states for each in pool.collect(job, agent)))

        sides = {"the teacher": flying(None), "a small CMA": flying(policy), "alone": Side(alone)}
        timings = interleaved(sides, settings.rounds or 2, warm_up=False)
    for name in ("the teacher", "a small CMA"):
        work = f"Simulators of 20 ms and an encoder of 10 ms, with {name}; against the simulators alone"
        print_ratio(work, timings[name], timings["alone"], "frames", 0.9)


def second_run(settings: Settings) -> None:
    """Round 0 of two runs' stores, on actors that have started already."""
    options = with_frame_encoder(AERIAL.options(split=_SPLIT, max_steps=_STEPS), _EYES, settings.device)
    world, first, second = options.open(), Timing(), Timing()
    episodes = Pool(world, np.arange(6 * _ACTORS * _AGENTS))
    with collectors(_ACTORS, _AGENTS, options) as pool:
        list(pool.collect(episodes.teacher_job(episodes.episodes[::3].tolist(), Behaviour(), False), None))
        for _ in range(settings.rounds or 3):
            with tempfile.TemporaryDirectory() as folder:
                for name, timing in {"first": first, "second": second}.items():
                    began, rounds = time.perf_counter(), Rounds(Path(folder, name), 0, None, 20)
                    rounds.plan(episodes)
                    rounds.sample(1, 1, np.random.default_rng(), False, GroupCollectors(ALONE, pool, True), None)
                    timing.rates.append(len(episodes.episodes) / (time.perf_counter() - began))
    print_ratio("A second run's round 0; against the first's", second, first, "episodes", 20)


class _SleepingSimulator(EmbeddedCities):
    def __init__(self, options) -> None:
        colour, depth = options.rgb_size, options.depth_size
        self._frame = Frame(np.zeros((colour, colour, 3), np.uint8), np.full((depth, depth), 50, np.float32))

    def capture(self, agent, scene, pose) -> Frame:
        time.sleep(_FRAME_S)
        return self._frame


class Sleeping(AerialTask):
    def open(self, options, agents, rank) -> AerialWorld:
        return AerialWorld(options, agents, rank, _SleepingSimulator(options))


SLEEPING = Sleeping()


def _sleeping_encoder(eyes: Eyes, device: str):
    def encode(rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, ...]:
        time.sleep(_BATCH_S)
        return tuple(np.zeros((len(rgb), CELLS, width), np.float16) for width in eyes.widths)

    return encode
