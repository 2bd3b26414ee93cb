"""Prints a Markdown table. Each case runs in a process of its own, so that it has its own peak memory."""

import multiprocessing
import pkgutil
import sys
from pathlib import Path

import tyro
from benchmarks.speed.harness import Settings

from gela_core.errors import require_choice
from gela_envs.language.hub import BERT

CASES = {
    "env": "environments:stepping",
    "open": "environments:opening",
    "evaluation": "model:evaluation",
    "map": "model:map_evaluation",
    "rounding": "model:rounding",
    "update": "model:update",
    "airsim": "wire:clients",
    "city": "collection:city",
    "streets": "streets:frames",
    "scenes": "streets:scenes",
    "ray": "collection:ray",
    "resnets": "frames:resnets",
    "encoder": "frames:encoder",
    "overlap": "frames:overlap",
    "second-run": "frames:second_run",
    "server": "acting:server",
    "long-flight": "acting:long_flight",
    "export": "acting:export",
    "busy": "acting:busy",
    "time-to-score": "learning:time_to_score",
    "growth": "growth:growth",
    "sharing": "growth:sharing",
    "long-run": "growth:long_run",
}
_ON_REAL_DATA = ("env", "open", "streets", "scenes", "time-to-score", "growth", "sharing", "long-run")


def main(
    data: Path | None = None,
    routes: Path | None = None,
    tokenizer: str = BERT,
    device: str = "cpu",
    only: tuple[str, ...] = tuple(CASES),
    rounds: int | None = None,
    demo: Path | None = None,
) -> int:
    """Measure gela-nav beside its baselines. It keeps 2.4 GB of random features in the cache.

    Args:
        data: The folder that holds real R2R, map2seq/ and maps/. The model's cases can do without.
        routes: A model's result file for R2R's val_seen, which both forms of the network follow. Or the teacher.
        tokenizer: BERT's: a model's name or a vocab.txt.
        device: Of the model and the policy server: cpu, cuda or cuda:N.
        only: The cases to run.
        rounds: Of every case, in place of its own number.
        demo: For `export` and `busy`: the folder that `gela demo` has trained into.
    """
    for name in only:
        require_choice("case", name, CASES)
    if data is None and (unfit := [name for name in only if name in _ON_REAL_DATA]):
        raise SystemExit(f"Give --data, which {', '.join(unfit)} need; or choose other cases with --only.")
    print("| Work | Result | Target | Details |\n|---|---|---|---|", flush=True)
    failed = False
    for name in only:
        case = pkgutil.resolve_name(f"benchmarks.speed.{CASES[name]}")
        settings = Settings(data, routes, tokenizer, device, rounds, demo)
        process = multiprocessing.get_context("spawn").Process(target=case, args=[settings])
        process.start()
        process.join()
        failed |= process.exitcode != 0
    return failed


if __name__ == "__main__":
    sys.exit(tyro.cli(main))
