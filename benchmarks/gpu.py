"""Checks the GPU path against the CPU's, and measures it: `python -m benchmarks.gpu`, from the root of a clone.

The clone need not be installed, and nothing is downloaded. This file imports only the standard library, and each part
runs in a process of its own, so a part that lacks a module is skipped by name while the others go on.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
# In the order that they run. `update` is last, since compiling makes it the longest.
PARTS = ("tests", "encoder", "evaluation", "rounding", "update")
_TESTS = ROOT / "tests" / "training" / "test_cuda.py"
_SPEED_FLAGS = ("data", "routes", "tokenizer", "rounds")
_MISSING_MODULE = re.compile(r"(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w+)'?$", re.MULTILINE)
_DEVICE_CHECK = """
import sys
import torch
from gela_agent.devices import choose_device
from gela_core import InputError
try:
    device = choose_device(sys.argv[1])
except InputError as error:
    sys.exit(str(error))
torch.ones(64, 64, device=device).matmul(torch.ones(64, 64, device=device)).sum().item()
name = torch.cuda.get_device_name(device) if device.type == "cuda" else "a rehearsal"
print(f"PyTorch {torch.__version__} computes on {device} ({name})")
"""

State = Literal["passed", "measured", "skipped", "unfinished", "failed"]


class Outcome(NamedTuple):
    name: str
    state: State
    reason: str = ""


class Ended(NamedTuple):
    code: int | None  # None if its time ran out
    output: str


class Runner:
    """Runs Python on the clone's packages, within one deadline for all the parts."""

    def __init__(self, device: str, minutes: float, scratch: Path) -> None:
        self.scratch = scratch
        self._deadline = time.monotonic() + 60 * minutes
        packages = sorted({str(each.parents[1]) for each in ROOT.glob("*/gela_*/__init__.py")})
        search_path = [str(ROOT), *packages, os.environ.get("PYTHONPATH", "")]
        cache = os.environ.get("GELA_CACHE") or str(scratch / "cache")
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the tests need none of a machine's own
            "HF_HUB_OFFLINE": "1",
            "GELA_TEST_GPU": device,
            "GELA_CACHE": cache,
            "GELA_TEST_CACHE": cache,
        }

    def python(self, *arguments: str) -> Ended:
        """Runs Python with those arguments. Its output is shown as it comes, and returned."""
        if time.monotonic() >= self._deadline:
            return Ended(None, "")
        log_path, output = self.scratch / "output", ""
        with log_path.open("w") as log, log_path.open(errors="replace") as news:
            process = subprocess.Popen(
                [sys.executable, *arguments], env=self._environment, stdout=log, stderr=log, process_group=0
            )
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.5)
                    latest = news.read()
                    print(latest, end="", flush=True)
                    output += latest
                    if process.returncode is not None or time.monotonic() >= self._deadline:
                        return Ended(process.returncode, output)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait(60)


def failure(name: str, output: str) -> Outcome:
    """Returns the outcome of a part that ended in an error. Lacking another project's module is a skip."""
    missing = [module for module in _MISSING_MODULE.findall(output) if not module.startswith("gela_")]
    if missing:
        return Outcome(name, "skipped", f"cannot import {missing[-1]}")
    return Outcome(name, "failed", "see the output above")


def outcome_of(name: str, ended: Ended, success: State) -> Outcome:
    if ended.code is None:
        return Outcome(name, "unfinished", f"out of time; run it with --only {name}, or raise --minutes")
    if ended.code != 0:
        return failure(name, ended.output)
    return Outcome(name, success)


def run_tests(runner: Runner) -> list[Outcome]:
    """Returns an outcome for each test, or one for them all if pytest could not go through them."""
    report = runner.scratch / "tests.xml"
    settings = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}", f"--basetemp={runner.scratch / 'tests'}"]
    ended = runner.python("-m", "pytest", *settings, str(_TESTS))
    if ended.code not in (0, 1) or not report.exists():  # with those two codes, every test had its turn
        return [outcome_of("tests", ended, success="failed")]
    return [_test_outcome(case) for case in ElementTree.parse(report).iter("testcase")]


def _test_outcome(case: ElementTree.Element) -> Outcome:
    name = case.attrib["name"]
    for note in case:
        if note.tag in ("failure", "error"):
            return failure(name, note.get("message", ""))
        if note.tag == "skipped":
            return Outcome(name, "skipped", note.get("message", ""))
    return Outcome(name, "passed")


def run_benchmark(runner: Runner, name: str, chosen: argparse.Namespace) -> Outcome:
    flags = [f"--{flag}={getattr(chosen, flag)}" for flag in _SPEED_FLAGS if getattr(chosen, flag) is not None]
    ended = runner.python("-m", "benchmarks.speed", "--device", chosen.device, *flags, "--only", name)
    return outcome_of(name, ended, success="measured")


def conclude(outcomes: list[Outcome], device: str) -> int:
    """Prints every outcome but the tests that passed, then the counts. Returns the exit code."""
    print()
    for name, state, reason in outcomes:
        if state != "passed":
            print(f"{state:<11}{name}: {reason}".removesuffix(": "))
    counts = Counter(each.state for each in outcomes)
    where = "Rehearsed on the CPU, which checks no GPU" if device == "cpu" else f"On {device}"
    print(f"{where}: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
    tests_were_skipped = any(each.name == "tests" for each in outcomes)
    something_ran = counts["passed"] or counts["measured"]
    return int(bool(counts["failed"] or counts["unfinished"] or tests_were_skipped or not something_ran))


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__.partition(":")[0])
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to rehearse (default: cuda)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run (default: all)")
    parser.add_argument("--minutes", type=float, default=9, help="the time for all the parts together (default: 9)")
    for flag in _SPEED_FLAGS:
        parser.add_argument(f"--{flag}", help="as for benchmarks.speed")
    chosen = parser.parse_args(arguments)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", chosen.device):
        parser.error("--device must be cuda, cuda:N or cpu.")
    return chosen


def main(arguments: list[str]) -> int:
    chosen = parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the part under way is ended too
    with tempfile.TemporaryDirectory(prefix="gela-gpu-") as scratch:
        runner = Runner(chosen.device, chosen.minutes, Path(scratch))
        device = outcome_of("device", runner.python("-c", _DEVICE_CHECK, chosen.device), success="passed")
        if device.state != "passed":
            print(f"Nothing was checked, since {chosen.device} cannot be used: {device.reason}.")
            return 2
        outcomes = []
        for name in (part for part in PARTS if part in chosen.only):
            print(f"\n## {name}\n", flush=True)
            if name == "tests":
                outcomes += run_tests(runner)
            else:
                outcomes.append(run_benchmark(runner, name, chosen))
    return conclude(outcomes, chosen.device)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
