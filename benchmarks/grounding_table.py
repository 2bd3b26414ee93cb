"""The paper's Table 5 at a small scale: the same pre-training and fine-tuning, with and without each grounding loss.

Every run of a world has the same number of updates; without grounding, the other proxy tasks take its share.
Run it again with the same --out to resume: finished runs are not trained twice.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import tyro

from gela_agent.proxy.grounding import GroundingLoss
from gela_core.files import write_json
from gela_core.reading import read_json
from gela_training import TrainConfig, evaluate, preset, train
from gela_training.runs.run import Run

World = Literal["houses", "cities", "r2r"]

ROWS: dict[str, tuple[GroundingLoss, ...]] = {
    "none": (),
    "epp": ("epp",),
    "lbp": ("lbp",),
    "elsa": ("elsa",),
    "epp+lbp": ("epp", "lbp"),
    "all": ("epp", "lbp", "elsa"),
}
COMPARED = ("none", "all")  # these have several seeds, and are the only rows outside the houses
COLUMNS = {"sr": "SR", "ndtw": "nDTW", "sap": "SAP", "ea_e2l": "EA e2l", "ea_l2e": "EA l2e"}


class Scale(NamedTuple):
    preset: str
    instructions: int | None  # few, so that there is room to gain
    pretraining_steps: int
    imitation_steps: int
    split: str


SCALES: dict[World, Scale] = {
    "houses": Scale("houses-grounded", 2000, 800, 800, "val_unseen"),
    "cities": Scale("cities-grounded", 450, 300, 400, "short_val_unseen@150"),
    "r2r": Scale("r2r-cpu-grounded", None, 700, 900, "val_unseen"),
}


def recipe(world: World, row: str, seed: int) -> TrainConfig:
    """It validates only at its last step, so no checkpoint is chosen."""
    scale = SCALES[world]
    base, steps = preset(scale.preset), scale.imitation_steps
    pretraining = replace(base.pretrain, steps=scale.pretraining_steps, batch_size=32, grounding=ROWS[row])
    imitation = replace(base.imitation, steps=steps, batch_size=min(base.imitation.batch_size, 32))
    return replace(
        base,
        stages=("pretrain", "imitation"),
        pretrain=replace(pretraining, validate_every=pretraining.steps, validation_samples=128),
        imitation=replace(imitation, validate_every=steps, final_rate_share=0.05),
        dagger=replace(base.dagger, teacher_episodes=scale.instructions),
        validation=replace(base.validation, episodes=10),
        episodes=scale.instructions,
        seed=seed,
        envs=0,
        lanes=1,
    )


def scores(config: TrainConfig, split: str, folder: Path) -> dict[str, float]:
    """Those of one run, which is made on one core unless it was made before."""
    torch.set_num_threads(1)
    if not (path := folder / "scores.json").exists():
        began = time.monotonic()
        best = train(config, folder, resume=Run(folder).config.exists())
        real = {"data": config.data, "features": config.features, "labels": "captions"} if config.data else {}
        metrics = evaluate(best, config.task, split, analysis=True, **real).metrics
        write_json(path, metrics | {"minutes": (time.monotonic() - began) / 60})
    return read_json(path, dict[str, float], "a run's scores")


def line(row: str, runs: list[dict[str, float]]) -> str:
    """Percentages, with the sample standard deviation over seeds."""
    table = 100 * np.array([[run[key] for key in COLUMNS] for run in runs])
    cells = [f"{each.mean():.1f}" + (f" ± {each.std(ddof=1):.1f}" if len(runs) > 1 else "") for each in table.T]
    return " | ".join(["", row, str(len(runs)), *cells, f"{max(run['minutes'] for run in runs):.1f}", ""]).strip()


def main(
    out: Path,
    worlds: tuple[World, ...] = ("houses", "cities", "r2r"),
    data: str | None = None,
    features: str | None = None,
    seeds: int = 3,
    jobs: int = 2,
) -> None:
    """Print a table for each world, scored in scenes that training never saw.

    Args:
        out: The folder of the runs.
        worlds: The built-in houses and cities, with their true labels; real R2R, with labels made from captions.
        data: For r2r: the folder that holds R2R/.
        features: For r2r: a feature file.
        seeds: Runs with no grounding loss, and with all three.
        jobs: Runs at a time.
    """
    if "r2r" in worlds and not (data and features):
        raise SystemExit("Real R2R needs --data and --features. Give them, or pass --worlds houses cities.")
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for world in worlds:
            real = {"data": data, "features": features} if world == "r2r" else {}
            split = SCALES[world].split
            runs = {
                row: [
                    pool.submit(scores, replace(recipe(world, row, seed), **real), split, out / world / f"{row}-{seed}")
                    for seed in range(seeds if row in COMPARED else 1)
                ]
                for row in (ROWS if world == "houses" else COMPARED)
            }
            print(f"\n| {world}, {split} | Seeds | {' | '.join(COLUMNS.values())} | Most minutes |")
            print("|---" * (len(COLUMNS) + 3) + "|")
            for row, futures in runs.items():
                print(line(row, [future.result() for future in futures]), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
