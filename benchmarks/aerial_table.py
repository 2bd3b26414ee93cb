"""Seq2Seq, CMA and GELA, each by teacher forcing and by DAgger with look-ahead guidance, at equal steps.

Run it again with the same --out to resume: finished runs are not trained twice.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import tyro

from gela_cli.output import print_table
from gela_training import TrainConfig, evaluate, preset, train
from gela_training.runs.run import Run

POLICIES = {"Seq2Seq": "seq2seq", "CMA": "cma", "GELA": "gela"}
SPLIT = "short_val_unseen@100"


def recipe(policy: str, dagger: bool, steps: int, envs: int) -> TrainConfig:
    """Both methods have the same two stages. Without DAgger, the teacher flies the second's round too."""
    demo = preset("cities-demo")
    second = replace(
        demo.dagger,
        steps=steps // 2,
        steps_per_round=steps // 2,
        validate_every=steps // 2,
        episodes_per_round=max(steps // 4, 1),
        teacher_episodes=2 * steps,
        teacher_share=0.7 if dagger else 1.0,
    )
    first = replace(demo.imitation, steps=steps - second.steps, final_rate_share=1.0)
    return replace(demo, policy=policy, imitation=first, dagger=second, envs=envs)


def main(out: Path, steps: int = 600, envs: int = 0) -> None:
    """Train on the built-in cities' short flights, and print each run's scores in unseen cities.

    Args:
        out: The folder of the six runs.
        steps: Updates in each run.
        envs: Ray actors; 0 runs without Ray.
    """
    rows = {}
    for (name, policy), dagger in product(POLICIES.items(), (False, True)):
        folder = out / f"{policy}-{'lag' if dagger else 'tf'}"
        best = train(recipe(policy, dagger, steps, envs), folder, resume=Run(folder).config.exists())
        method = "LAG DAgger" if dagger else "teacher forcing"
        rows[f"{name}, {method}"] = evaluate(best, "aerial", SPLIT).metrics
    print_table(f"{SPLIT} in the built-in cities, after {steps:,} updates each.", rows, digits=1)


if __name__ == "__main__":
    tyro.cli(main)
