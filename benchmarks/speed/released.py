"""A side of a comparison that runs in the first release's code, which is taken from this repository's history."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
from benchmarks.speed.harness import Side

from gela_core.cache import cached

RELEASE = "12c88f1"
_PACKAGES = ("agent", "cli", "envs", "sim_bridge", "training")


def at_release(held: ExitStack, program: str, *arguments: object) -> Side:
    """For each line that it reads, the program does the work once and prints how many units that was."""
    command = [sys.executable, "-u", "-c", program, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    process = held.enter_context(subprocess.Popen(command, env=release_environment(), **pipes))

    def work() -> float:
        print(file=process.stdin)
        return float(next(line for line in process.stdout if line.strip().isdecimal()))

    return Side(work, lambda: [own := psutil.Process(process.pid), *own.children(recursive=True)])


def release_environment() -> dict[str, str]:
    tree = cached("release", RELEASE, _unpack)
    packages = os.pathsep.join(str(tree / each) for each in _PACKAGES)
    return os.environ | {"PYTHONPATH": packages, "GELA_CACHE": f"{tree}-cache"}


def _unpack(folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", RELEASE, *_PACKAGES], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
