"""The batched R2R environment, against the least that any environment must do: fetch the features."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
from benchmarks.speed.harness import Settings, Side, interleaved, print_ratio, print_row, repeated
from benchmarks.speed.r2r import r2r_options

_ORIGINAL_OPENING_S = 9.4  # MatterSim with HAMT's loader, measured once on a machine of this size
_OPEN = """
import sys, time, gymnasium, gela_envs.indoor.tasks.r2r, benchmarks.speed.harness as harness
from numba.core.registry import cpu_target
launched = time.perf_counter()
cpu_target.target_context.refresh()  # the imports that numba puts off until its first call
began = time.perf_counter()
env = gymnasium.make_vec("gela_envs:R2R-v0", 16, data=sys.argv[1], features=sys.argv[2], tokenizer=sys.argv[3])
env.step(env.reset(seed=0)[1]["teacher_action"])
print(time.perf_counter() - began, began - launched, harness.peak_megabytes())
"""


def stepping(settings: Settings) -> None:
    table, rng = r2r_options(settings).open().features, np.random.default_rng(0)
    panoramas = table.panoramas(np.arange(len(table)))  # in this process's own memory
    sides = {
        "take": repeated(lambda: np.take(panoramas, rng.integers(len(panoramas), size=16), axis=0), 1000, 16),
        "features": following_the_teacher(settings, 16, "features", 1000),
        "indices": following_the_teacher(settings, 1024, "indices", 200),
    }
    timings = interleaved(sides, settings.rounds or 5)
    for name, agents, target in (("features", "16", 0.6), ("indices", "1,024", 6)):
        work = f"R2R env, {agents} agents, {name}; against `numpy.take`"
        print_ratio(work, timings[name], timings["take"], "agent steps", target)


def following_the_teacher(settings: Settings, agents: int, observation: str, steps: int) -> Side:
    """Steps that only start the next episode are timed, but not counted."""
    options = r2r_options(settings, observation=observation)
    env = gym.make_vec("gela_envs:R2R-v0", agents, **{name: getattr(options, name) for name in options.names()})
    info = env.reset(seed=0)[1]

    def work() -> float:
        nonlocal info
        done = 0
        for _ in range(steps):
            done += agents - np.count_nonzero(info.get("_metrics", False))
            *_, info = env.step(info["teacher_action"])
        return done

    return Side(work)


def opening(settings: Settings) -> None:
    """From `make_vec` to the end of the first step, in a new process."""
    command = [sys.executable, "-c", _OPEN, settings.data, r2r_options(settings).features, settings.tokenizer]
    printed = [subprocess.check_output(command, timeout=600).split() for _ in range(1 + (settings.rounds or 5))]
    seconds, late_imports, megabytes = np.array(printed[1:], float).T
    shares = seconds / _ORIGINAL_OPENING_S
    print_row(
        f"Opening R2R train; as a share of the original's {_ORIGINAL_OPENING_S} s",
        f"{np.median(shares):.3f} ({shares.min():.3f} to {shares.max():.3f})",
        ("≤ 0.1", np.median(shares) <= 0.1),
        f"{np.median(seconds):.2f} s, besides {np.median(late_imports):.2f} s of imports that numba puts off; "
        f"{megabytes.max():,.0f} MB",
    )
