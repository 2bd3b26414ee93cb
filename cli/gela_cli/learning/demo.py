"""`gela demo`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from gela_agent import load_policy
from gela_agent.devices import choose_device
from gela_cli.output import print_table
from gela_core.files import write_json
from gela_tools.report.entries import Entry
from gela_tools.report.page import write_report
from gela_training import evaluate, preset, train
from gela_training.runs.run import Run

# For each world: the unseen split, and the table's rows after the policy's own, each a baseline and its settings.
_WORLDS: dict[str, tuple[str, dict[str, tuple[str | None, dict[str, Any]]]]] = {
    "houses": (
        "val_unseen",
        {
            "GELA, instructions shuffled": (None, {"shuffle_instructions": True}),
            "random": ("random", {}),
            "teacher": ("teacher", {}),
        },
    ),
    "cities": (
        "short_val_unseen",
        {
            # A blind drone seldom stops, so all 360 flights would take minutes.
            "GELA, pixels blanked (36 episodes)": (None, {"blank_pixels": True, "split": "short_val_unseen@36"}),
            "action sampling": ("action-sampling", {"rgb_size": 64, "depth_size": 64}),
            "teacher": ("teacher", {"rgb_size": 64, "depth_size": 64}),
        },
    ),
}


def command(
    out: Path | None = None,
    worlds: tuple[Literal["houses", "cities"], ...] = ("houses", "cities"),
    envs: int = 8,
    stop_after: int | None = None,
) -> None:
    """Train GELA in the built-in worlds, and evaluate it in scenes that it has never seen.

    Args:
        out: A new folder for the runs, scores.json and report.html. By default, one in runs/.
        worlds: Which to do.
        envs: Ray actors; 0 runs without Ray.
        stop_after: Make only this many updates in each world, for a quick look.
    """
    folder = (out or Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")).expanduser()
    Run(folder).require_unused("Choose another --out.")
    scores: dict[str, dict[str, dict[str, float]]] = {}
    entries: list[Entry] = []
    baselines: list[Entry] = []
    for world in dict.fromkeys(worlds):
        config, (split, comparisons) = replace(preset(f"{world}-demo"), envs=envs), _WORLDS[world]
        policy = load_policy(train(config, folder / world, stop_after=stop_after), str(choose_device("auto")))
        unseen: dict[str, Any] = {"split": split}
        results = {
            name: evaluate(baseline or policy, config.task, **unseen | settings)
            for name, (baseline, settings) in ({"GELA": (None, {})} | comparisons).items()
        }
        scores[world] = {name: result.metrics for name, result in results.items()}
        write_json(folder / "scores.json", {"version": 1, **scores}, indent=2)
        episodes = f"{len(results['GELA'].trajectories):,} episodes of {results['GELA'].world.options.description}"
        print_table(f"\n{episodes}, which are not the published benchmark.", scores[world])
        entries.append(Entry.evaluated("GELA", results.pop("GELA"), policy, Run(folder / world)))
        baselines += [Entry.evaluated(name, result) for name, result in results.items()]
    write_report(folder / "report.html", entries, baselines, episodes=100)
    print(f"\nThe runs are in {folder}. Open {folder / 'report.html'} in a browser.")
