"""Measuring several sides in turn, and printing their ratios."""

import ctypes
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

GELA = [sys.executable, "-c", "import sys; from gela_cli.main import main; sys.exit(main())"]
_LINE_DEADLINE_S = 300


@dataclass(frozen=True)
class Settings:
    data: Path | None  # holds R2R/ with its annotations and connectivity; None is the built-in houses
    routes: Path | None  # a result file for R2R's val_seen; None is the teacher's
    tokenizer: str
    device: str
    rounds: int | None  # None: each case's own number
    demo: Path | None = None  # the folder of `gela demo`'s runs


class Side(NamedTuple):
    work: Callable[[], float]  # returns how many units it did
    helpers: Callable[[], Iterable[psutil.Process]] = tuple  # the other processes that it uses


@dataclass
class Timing:
    rates: list[float] = field(default_factory=list)  # units a second, in each round
    megabytes: float = 0

    @property
    def rate(self) -> float:
        return float(np.median(self.rates))


def interleaved(sides: Mapping[str, Side], rounds: int, warm_up: bool = True) -> dict[str, Timing]:
    """Each round runs every side once, in alternating order, so that a machine's drift falls on all alike.

    Memory is this process's peak during the side's turn, plus its helpers' proportional shares at the end of it.
    """
    timings = {name: Timing() for name in sides}
    for side in sides.values() if warm_up else ():
        side.work()
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            forget_peak()
            began = time.perf_counter()
            timings[name].rates.append(sides[name].work() / (time.perf_counter() - began))
            shared = sum(each.memory_full_info().pss for each in sides[name].helpers()) / 1e6
            timings[name].megabytes = max(timings[name].megabytes, peak_megabytes() + shared)
    return timings


def next_line(process: subprocess.Popen[str]) -> str:
    """Waits for the answer of a process that prints one line and then waits itself, such as a server's address."""
    if not select.select([process.stdout], [], [], _LINE_DEADLINE_S)[0]:
        raise TimeoutError(f"{process.args} printed nothing in {_LINE_DEADLINE_S} s.")
    return process.stdout.readline().strip()


def forget_peak() -> None:
    ctypes.CDLL(None).malloc_trim(0)  # or what one side has freed counts for the next
    with suppress(OSError):  # a sandbox's kernel may keep no peak
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes() -> float:
    """Returns 0 where the kernel keeps no peak, and then no memory is printed."""
    peak = re.search(r"^VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return int(peak[1]) * 1024 / 1e6 if peak else 0


def print_ratio(work: str, ours: Timing, theirs: Timing, unit: str, target: float | None) -> None:
    """The median of the rounds' ratios, then the lowest and the highest."""
    ratios = np.divide(ours.rates, theirs.rates)
    memory = f"; {ours.megabytes:,.0f} and {theirs.megabytes:,.0f} MB" if ours.megabytes else ""
    print_row(
        work,
        f"{np.median(ratios):.3g}× ({ratios.min():.3g} to {ratios.max():.3g})",
        (f"≥ {target:.3g}×", np.median(ratios) >= target) if target else None,
        f"{figure(ours.rate)} against {figure(theirs.rate)} {unit}/s{memory}",
    )


def print_row(work: str, result: str, target: tuple[str, bool] | None = None, details: str = "") -> None:
    verdict = f"{target[0]}, {'met' if target[1] else '**missed**'}" if target else ""
    print(f"| {work} | {result} | {verdict} | {details} |", flush=True)


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def repeated(action: Callable[[], object], times: int, units: int = 1) -> Side:
    def work() -> float:
        for _ in range(times):
            action()
        return times * units

    return Side(work)
