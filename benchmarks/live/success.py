"""Prints the success rate of a policy as a multirotor in `gela sim`, and teleported, on the same flights."""

import io
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import tyro
from benchmarks.speed.harness import GELA, next_line, print_row

from gela_cli.main import main as gela
from gela_envs.aerial.dataset import AerialDataset
from gela_training import evaluate


def main(policy: Path, split: str = "short_val_unseen", flights: int = 30, seed: int = 0) -> None:
    """Fly random episodes of a built-in split with `gela fly`'s default settings.

    Args:
        policy: A run or a checkpoint.
        split: Of the built-in cities.
        flights: How many episodes.
        seed: Which of them.
    """
    dataset = AerialDataset(None, split)
    episodes = np.random.default_rng(seed).choice(len(dataset.ids), flights, replace=False)
    successes = {each.episode_id: each.metrics["sr"] for each in evaluate(policy, "aerial", split).trajectories}
    teleported = 100 * np.mean([successes[dataset.ids[episode]] for episode in episodes])
    outcomes = Counter[str]()
    for scene in np.unique(dataset.scenes[episodes]):
        with _simulator(scene) as address:
            for episode in episodes[dataset.scenes[episodes] == scene]:
                outcomes[_outcome(policy, address, split, dataset.ids[episode])] += 1
    flown = 100 * outcomes["succeeded"] / flights
    print_row(
        f"SR on {flights} flights of {split}, as a multirotor and teleported",
        f"{flown:.1f} and {teleported:.1f}",
        ("within 10 points", abs(flown - teleported) <= 10 + 1e-9),
        ", ".join(f"{count} {name}" for name, count in outcomes.most_common()),
    )


@contextmanager
def _simulator(scene: int) -> Iterator[str]:
    flags = ["--scene", str(scene), "--port", "0", "--mode", "Multirotor", "--clock-speed", "100"]
    with subprocess.Popen([*GELA, "sim", *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as sim:
        try:
            yield next_line(sim)
        finally:
            sim.kill()


def _outcome(policy: Path, address: str, split: str, episode_id: str) -> str:
    with (
        tempfile.TemporaryDirectory() as out,
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(io.StringIO()) as errors,
    ):
        flags = ["--simulator", address, "--split", split, "--episode", episode_id, "--out", out, "--json"]
        gela(["fly", str(policy), *flags])
    if "Refused step" in errors.getvalue():
        return "ended by a limit"
    if not printed.getvalue():
        raise SystemExit(f"{episode_id} failed:\n{errors.getvalue()}")
    result = json.loads(printed.getvalue())
    return "succeeded" if result["sr"] else f"{result['ending'].replace('_', ' ')} elsewhere"


if __name__ == "__main__":
    tyro.cli(main)
