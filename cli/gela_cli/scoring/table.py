"""`gela table SOURCE...`."""

from pathlib import Path
from typing import Any

from gela_cli import flags
from gela_core import InputError
from gela_training.experiments.sources import groups_of, scored_rows
from gela_training.experiments.table import Format, table


def command(
    sources: tuple[str, ...],
    /,
    format: Format = "markdown",
    metrics: tuple[str, ...] = (),
    digits: int | None = None,
    task: str | None = None,
    split: str | None = None,
    data: Path | None = None,
    features: str | None = None,
    simulator: str | None = None,
    analysis: bool = False,
    envs: int | None = None,
    device: str = "auto",
    intervals: bool = False,
    gains: bool = False,
    other_inputs: bool = False,
    *,
    options: flags.MoreOptions = None,
) -> None:
    """Print each variant's mean and standard deviation over its seeds. Distances are in metres, rates in percent.

    Every row is of the episodes that all share. Rows with other data or rules, such as a step limit, are refused.

    Args:
        sources: Sweeps, which have a row for each variant; and anything that `gela compare` takes.
        format: LaTeX needs the booktabs package.
        metrics: The columns, such as sr spl ndtw. By default the task's usual ones.
        digits: After the point. By default 1, or 4 in CSV.
        task: By default a run's own, or the one that a file's form tells. With it, the task's options are flags too.
        split: By default a file's, or the one that a sweep scores on, or else val_unseen.
        data: The real data's folder. By default a run's own, or else the built-in world.
        features: Indoors, for a run. By default its own.
        simulator: In the air, likewise.
        analysis: Add GELA's SAP and Effective Attention, as `gela eval` does.
        envs: Ray actors, for a run that has not been evaluated yet.
        device: auto, cpu, cuda or cuda:N.
        intervals: Give each mean its 95% interval, in place of the standard deviation.
        gains: Add each row's paired difference from the row above, with its interval.
        other_inputs: Score a run even on features or encoders that it was not trained with. Its name then says so.
    """
    if not sources:
        raise InputError("Name a sweep, a run or a result file.")
    given: dict[str, Any] = {"data": data, "features": features, "simulator": simulator, "analysis": analysis or None}
    given |= {"envs": envs, "device": device, "other_inputs": other_inputs} | flags.given(options)
    rows = scored_rows(groups_of(sources), task, split, given)
    digits = (4 if format == "csv" else 1) if digits is None else digits
    print(table(rows, metrics, format, digits, intervals, gains), end="")
