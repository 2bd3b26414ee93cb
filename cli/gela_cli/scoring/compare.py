"""`gela compare A B`."""

import sys
from pathlib import Path

import msgspec

from gela_cli import flags
from gela_cli.output import print_cells
from gela_envs.scoring.results import not_flown
from gela_training.experiments.likeness import Comparison, compare


def command(
    a: str,
    b: str,
    /,
    task: str | None = None,
    split: str | None = None,
    data: Path | None = None,
    features: str | None = None,
    simulator: str | None = None,
    json: bool = False,
    envs: int | None = None,
    device: str = "auto",
    other_inputs: bool = False,
    *,
    options: flags.MoreOptions = None,
) -> None:
    """Give each metric's paired difference, B minus A, with its 95% interval and p.

    Args:
        a: A result file, a run or a checkpoint; or several seeds: the folder of `gela train --seeds`, of a sweep's
            variant, or of result files.
        b: Likewise.
        task: By default a run's own, or the one that a file's form tells. With it, the task's options are flags too.
        split: By default a file's, or the one that a sweep scores on, or else val_unseen.
        data: The real data's folder. By default a run's own, or else the built-in world.
        features: Indoors, for a run. By default its own.
        simulator: In the air, likewise.
        json: Print one JSON object, with rates as fractions.
        envs: Ray actors, for a run that has not been evaluated yet.
        device: auto, cpu, cuda or cuda:N.
        other_inputs: Score a run even on features or encoders that it was not trained with. Its name then says so.
    """
    given = {"data": data, "features": features, "simulator": simulator, "envs": envs, "device": device}
    found = compare(a, b, task, split, given | {"other_inputs": other_inputs} | flags.given(options))
    for note in _notes(found):
        print(note, file=sys.stderr if json else sys.stdout)
    if json:
        rows = zip(found.metrics, *(each.tolist() for each in found.estimate), strict=True)
        named = {name: dict(zip(("difference", "low", "high", "p"), row, strict=True)) for name, *row in rows}
        print(msgspec.json.encode(named).decode())
    else:
        print_cells("Distances in metres, rates in percent.", _cells(found))


def _notes(found: Comparison) -> list[str]:
    options = next(iter(found.sides.values()))[0].world.options
    shared = len(found.episode_ids)
    notes = [f"{shared:,} shared episodes, on {found.paths:,} paths, of {options.description}."]
    single = []
    for letter, (name, seeds) in zip("AB", found.sides.items(), strict=True):
        most = max(len(each.attempts) for each in seeds)
        lost = sum(len(not_flown(each.attempts)) for each in seeds)
        note = f"{letter} is {name}, over {len(seeds)} seeds." if len(seeds) > 1 else f"{letter} is {name}."
        if most > shared:
            note += f" Only {shared:,} of its {most:,} episodes are used."
        if lost:
            note += f" {lost:,} could not be flown, and count as failures."
        notes.append(note)
        if len(seeds) == 1:
            single.append(letter)
    if single:
        notes.append(f"The intervals say nothing of how other seeds of {' or '.join(single)} would do.")
    return notes


def _cells(found: Comparison) -> dict[str, dict[str, str]]:
    task = next(iter(found.sides.values()))[0].world.options.task
    rows = {}
    for name, *values, p in zip(found.metrics, *found.means, *found.estimate, strict=True):
        a, b, gain, low, high = (value * task.metric(name).scale for value in values)
        rows[task.metric(name).heading] = {
            "A": f"{a:.2f}",
            "B": f"{b:.2f}",
            "B − A": f"{gain:+.2f}",
            "95% interval": f"{low:+.2f} to {high:+.2f}" if high > low else "same on all paths",
            "p": "<0.001" if p < 0.001 else f"{p:.3f}",
        }
    return rows
