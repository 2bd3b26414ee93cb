"""How long a newcomer waits for a policy that follows people's instructions."""

import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmarks.speed.harness import GELA, Settings, Timing, print_ratio, print_row
from benchmarks.speed.released import RELEASE, release_environment

_SCORE, _DEADLINE_S = 45, 1800
_OFTEN = ("--imitation.validate-every", "400", "--dagger.validate-every", "200")  # so that it is seen soon after


def time_to_score(settings: Settings) -> None:
    """From the command's start to its first validation at SR 45, on the five training buildings that it holds out.

    Features and caches are made beforehand.
    """
    captions, views = (settings.data / "R2R" / name for name in ("captions", "views"))
    sides = {
        "r2r-map-quick": (None, ["--views", views], ["r2r-map-quick"]),
        f"r2r-cpu at {RELEASE}": (release_environment(), [], ["r2r-cpu", *_OFTEN]),
    }
    runs = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as folder:
        for seed in (None, *range(settings.rounds or 3)):
            for name, (environment, extras, recipe) in sides.items():
                features, out = Path(folder, f"{name}.hdf5"), Path(folder, f"{name}-{seed}")
                train = [*GELA, "train", *recipe, "--data", settings.data, "--features", features, "--out", out]
                if seed is None:
                    encode = [*GELA, "features", "captions", captions, *extras, "--out", features]
                    for command in (encode, [*train, "--stop-after", "1"]):
                        subprocess.run(command, env=environment, check=True, capture_output=True, timeout=_DEADLINE_S)
                else:
                    runs[name].append(_until_good([*train, "--seed", str(seed)], environment))
    ours, theirs = (Timing([1 / seconds for seconds, _ in each]) for each in runs.values())
    print_ratio(f"Time to SR 45 on real R2R; against `r2r-cpu` at {RELEASE}", ours, theirs, "runs", 2)
    for name, each in runs.items():
        seconds, scores = np.transpose(each)
        print_row(f"Seconds for each seed, {name}", str(seconds.round()), details=f"At SR {scores}")


def _until_good(command: list, environment: dict[str, str] | None) -> tuple[float, float]:
    """The seconds, and the score then. Both releases print each validation's."""
    began, limited = time.perf_counter(), ["timeout", "--foreground", str(_DEADLINE_S), *command]
    with subprocess.Popen(limited, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        for line in job.stdout:
            if (found := re.search(r" SR ([\d.]+) ", line)) and float(found[1]) >= _SCORE:
                seconds = time.perf_counter() - began
                job.terminate()
                job.stdout.read()
                return seconds, float(found[1])
    raise SystemExit(f"`{shlex.join(map(str, command[len(GELA) :]))}` ended before it reached SR {_SCORE}.")
