"""A drone's policy at work: behind the policy server, and late in a long flight."""

import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from benchmarks.speed.collection import untrained
from benchmarks.speed.harness import (
    GELA,
    Settings,
    Side,
    Timing,
    interleaved,
    next_line,
    print_ratio,
    print_row,
    repeated,
)

from gela_agent import Policy, save_policy
from gela_agent.devices import choose_device
from gela_agent.export.writing import export_policy
from gela_envs import Agent, Behaviour, rollout, served_settings
from gela_envs.aerial.actions import FORWARD, TURN_LEFT
from gela_envs.aerial.exported import ExportedPolicy
from gela_envs.aerial.task import AERIAL
from gela_envs.contracts.world import Arrays
from gela_sim_bridge.policy import PolicyClient
from gela_training.runs.checkpoints import open_policy

_CLIENTS, _STEPS = 16, 40


def server(settings: Settings) -> None:
    """The clients are threads of this process, and send whole frames. Both sides have PyTorch's default threads."""
    policy, frames = _drone(settings)
    with ExitStack() as held:
        save_policy(policy, path := Path(held.enter_context(tempfile.TemporaryDirectory())) / "policy.safetensors")
        command = [*GELA, "serve", path, "--bind", "tcp://127.0.0.1:0", "--device", settings.device]
        served = held.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        held.callback(served.terminate)
        address = next_line(served)
        threads = held.enter_context(ThreadPoolExecutor(_CLIENTS))
        clients = [held.enter_context(PolicyClient(address)) for _ in range(_CLIENTS)]
        works = {
            "many": lambda: sum(threads.map(_fly, clients, [frames] * _CLIENTS)),
            "lone": lambda: sum(_fly(clients[0], frames) for _ in range(5)),
        }
        sides = {name: Side(work, lambda: [psutil.Process(served.pid)]) for name, work in works.items()}
        sides["unbatched"] = repeated(lambda: _fly(policy, frames), _CLIENTS, _STEPS)
        timings = interleaved(sides, settings.rounds or 5)
    print_ratio(
        "Policy server, 16 clients; against unbatched calls", timings["many"], timings["unbatched"], "steps", 1.5
    )
    extra = _milliseconds(timings["lone"]) - _milliseconds(timings["unbatched"])
    print_row(
        "A lone client's extra wait",
        f"{np.median(extra):.2f} ms ({extra.min():.2f} to {extra.max():.2f})",
        ("≤ 1 ms", np.median(extra) <= 1),
        f"A step takes {1000 / timings['unbatched'].rate:.2f} ms in process",
    )


def long_flight(settings: Settings) -> None:
    (policy, frames), memories, sides = _drone(settings), [None], {}
    for step in range(1, 501):
        if step in (50, 500):
            sides[step] = repeated(lambda memories=memories: policy.act(frames[-1], memories), 200)
        memories = policy.act(frames[min(step - 1, 1 + step % (_STEPS - 1))], memories)[1]
    timings = interleaved(sides, settings.rounds or 5)
    ratios = _milliseconds(timings[500]) / _milliseconds(timings[50])
    print_row(
        "Aerial policy: step 500's time against step 50's",
        f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})",
        ("≤ 1.2×", np.median(ratios) <= 1.2),
        f"{1000 / timings[500].rate:.2f} ms; {timings[500].megabytes:,.0f} MB",
    )


def export(settings: Settings) -> None:
    """Each form flies alone, one drone at a time, as `gela fly` does. Only their decisions are timed."""
    if settings.demo is None:
        print_row("The exported policy", "unmeasured", details="Give --demo")
        return
    policy, flown = open_policy(settings.demo / "cities", "cpu"), {}
    with tempfile.TemporaryDirectory() as folder:
        export_policy(policy, path := Path(folder, "drone.onnx"))
        agents = {"exported": ExportedPolicy(path), "PyTorch": policy}
    options = AERIAL.options(**served_settings(agents["exported"].description, AERIAL), split="short_val_unseen")
    world, timings = options.open(), {name: Timing() for name in agents}
    for episodes in np.array_split(np.random.default_rng(0).permutation(len(world.episode_ids))[:100], 5):
        for name, agent in agents.items():
            done = list(rollout(world, timed := _Timed(agent), episodes.tolist(), Behaviour(greedy=True)))
            flown.setdefault(name, []).extend(each.actions.tolist() for each in done)
            timings[name].rates.append(sum(each.decisions for each in done) / timed.seconds)
    same = sum(map(list.__eq__, *flown.values()))
    details = f"{sum(map(len, flown['PyTorch'])):,} actions"
    print_row(
        "Flights with PyTorch's actions, exported", f"{same} of {len(flown['PyTorch'])}", ("100", same == 100), details
    )
    print_ratio("The exported policy's decisions; against PyTorch", timings["exported"], timings["PyTorch"], "steps", 1)


def busy(settings: Settings) -> None:
    """The whole command, from its start, for the houses' demo policy."""
    if settings.demo is None:
        print_row("`gela eval` beside a busy process", "unmeasured", details="Give --demo")
        return

    def evaluated() -> float:
        with tempfile.TemporaryDirectory() as folder:  # a copy has no finished evaluation
            for name in ("config.json", "best.safetensors"):
                shutil.copy(settings.demo / "houses" / name, folder)
            command = [*GELA, "eval", folder, "--split", "val_unseen", "--device", "cpu"]
            subprocess.run(command, check=True, capture_output=True, timeout=600)
        return 1

    def beside_another() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
            try:
                return evaluated()
            finally:
                spinning.kill()

    timings = interleaved({"idle": Side(evaluated), "busy": Side(beside_another)}, settings.rounds or 3)
    ratios = np.divide(timings["idle"].rates, timings["busy"].rates)
    print_row(
        "The time of `gela eval` beside a busy process; against an idle machine",
        f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})",
        ("≤ 1.3×", np.median(ratios) <= 1.3),
        f"{1 / timings['busy'].rate:.1f} against {1 / timings['idle'].rate:.1f} s",
    )


class _Timed:
    def __init__(self, agent: Agent) -> None:
        self._agent, self.seconds = agent, 0.0

    def act(self, *arguments):
        began, answer = time.perf_counter(), self._agent.act(*arguments)
        self.seconds += time.perf_counter() - began
        return answer


def _drone(settings: Settings) -> tuple[Policy, list[Arrays]]:
    """The policy of `aerial-cpu`, and the observations along a curve."""
    policy, slot, frames = untrained("cities-demo")[0], np.zeros(1, np.int64), []
    world = AERIAL.options(split="short_train", rgb_size=64, depth_size=64, collisions=False).open()
    world.start(slot, slot, slot.astype(np.uint64))
    for step in range(_STEPS):
        frames.append(world.observe(slot))
        world.step(slot, slot + (FORWARD if step % 3 else TURN_LEFT))
    return policy.to(choose_device(settings.device)), frames


def _fly(agent: Agent, frames: list[Arrays]) -> int:
    memories = [None]
    for observation in frames:
        memories = agent.act(observation, memories)[1]
    return len(frames)


def _milliseconds(timing: Timing) -> np.ndarray:
    return 1000 / np.array(timing.rates)
