"""Each variant's mean and standard deviation over its seeds, as Markdown, CSV or LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from gela_core.errors import require_between, require_choice
from gela_envs import Metric
from gela_envs.scoring.results import not_flown
from gela_training.experiments.intervals import difference
from gela_training.experiments.intervals import mean as mean_of
from gela_training.experiments.likeness import on_shared_episodes, require_alike, unusual_rules
from gela_training.experiments.sources import Rows, ScoredAttempts, every_seed, score_array

Format = Literal["markdown", "csv", "latex"]
_USUAL = ("ne", "sr", "osr", "spl", "rgs", "rgspl", "ndtw", "sap", "ea_e2l", "ea_l2e")
_IN_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def table(
    rows: Rows,
    metrics: Sequence[str] = (),
    form: Format = "markdown",
    digits: int = 1,
    intervals: bool = False,
    gains: bool = False,
) -> str:
    """Returns the table, with rates in percent. Every row is of the episodes that all share, as its heading says.

    `intervals` puts a 95% interval in place of the spread. `gains` adds the paired difference from the row above.
    """
    require_between(0, 15, digits=digits)
    require_alike(rows)
    data = _heading(rows)
    rows = on_shared_episodes(rows)
    columns = _columns(rows, metrics)
    lost = {name: sum(len(not_flown(each.attempts)) for each in seeds) for name, seeds in rows.items()}
    lines = []
    for above, (name, seeds) in zip([(), *rows.values()], rows.items(), strict=False):
        cells = {"Name": name, "Data": data} if form == "csv" else {data: name}
        cells |= {"Seeds": str(len(seeds)), "Episodes": str(len(seeds[0].attempts))}
        if any(lost.values()):
            cells["Not flown"] = str(lost[name])
        for metric in columns:
            mean, spread = _mean_and_spread(seeds, metric, digits)
            if intervals:
                cells |= _with_interval(metric.heading, _estimate([seeds], metric), f".{digits}f", form)
            elif form == "csv":
                cells |= {metric.heading: mean, f"{metric.heading} sd": spread}
            else:
                cells[metric.heading] = f"{mean} ± {spread}" if spread else mean
            if gains:
                gain = _estimate([above, seeds], metric) if above else np.full(3, np.nan)
                cells |= _with_interval(f"{metric.heading} gain", gain, f"+.{digits}f", form)
        lines.append(cells)
    grid = [list(lines[0]), *(list(line.values()) for line in lines)]
    grid = [[" ".join(cell.split()) for cell in row] for row in grid]  # a name may hold a line break
    return {"csv": _csv, "latex": _latex, "markdown": _markdown}[form](grid)


def _heading(rows: Rows) -> str:
    """Names the data by its folder's name alone, since a table is for others to read."""
    every = every_seed(rows)
    options = every[0].world.options
    options = options.changed(data=options.data and Path(options.data).absolute().name)
    if len({frozenset(one.episode_id for one in each.attempts) for each in every}) > 1:
        heading = f"The shared episodes of {options.whole().description}"
    else:
        heading = options.description
    return ", ".join([heading, *(f"{name}={value}" for name, value in unusual_rules(rows).items())])


def _columns(rows: Rows, asked: Sequence[str]) -> list[Metric]:
    every = every_seed(rows)
    known = {name: each.world.options.task.metric(name) for each in every for name in each.means}
    for name in asked:
        require_choice("metric", name, known)
    tasks = [each.world.options.task for each in every]
    usual = [*(task.headline for task in tasks), *_USUAL, *(metric.name for task in tasks for metric in task.metrics)]
    return [known[name] for name in dict.fromkeys(asked or usual) if name in known]


def _mean_and_spread(seeds: Sequence[ScoredAttempts], metric: Metric, digits: int) -> tuple[str, str]:
    if not all(metric.name in each.means for each in seeds):
        return "", ""
    values = np.array([each.means[metric.name] for each in seeds]) * metric.scale
    return f"{values.mean():.{digits}f}", f"{values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""


def _estimate(sides: Sequence[Sequence[ScoredAttempts]], metric: Metric) -> np.ndarray:
    """Returns a value and the ends of its interval: of one side's mean, or of the second's less the first's.

    What is unknown is NaN, as the interval of a figure that is not an episode's.
    """
    every = [each for side in sides for each in side]
    if not all(metric.name in each.attempts[0].metrics for each in every):
        means = [np.mean([each.means.get(metric.name, np.nan) for each in side]) for side in sides]
        return np.array([means[-1] - sum(means[:-1]), np.nan, np.nan]) * metric.scale
    ids = sorted(one.episode_id for one in every[0].attempts)
    values = [score_array([each.attempts for each in side], ids, [metric.name]) for side in sides]
    paths = every[0].world.options.task.paths(every[0].world, ids)
    found = difference(values[0], values[1], paths) if len(sides) > 1 else mean_of(values[0], paths)
    return np.concatenate(found[:3]) * metric.scale


def _with_interval(heading: str, estimate: np.ndarray, style: str, form: Format) -> dict[str, str]:
    value, low, high = ("" if np.isnan(each) else format(each, style) for each in estimate)
    if form == "csv":
        return {heading: value, f"{heading} low": low, f"{heading} high": high}
    return {heading: f"{value} ({low} to {high})" if low else value}


def _csv(grid: list[list[str]]) -> str:
    """Returns CSV. Only the first row and two columns are text; the rest are numbers, which may begin with a sign."""
    head, *body = grid
    rows = [list(map(_as_text, head))]
    rows += [[_as_text(name), _as_text(data), *numbers] for name, data, *numbers in body]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Returns a cell that a spreadsheet will not run as a formula, which it does even in quotes."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _markdown(grid: list[list[str]]) -> str:
    """Returns a Markdown table, in which only the first column, of names, is set left."""
    head, *body = ([re.sub(r"[\\|<*`\[]|\b_|_\b", r"\\\g<0>", cell) for cell in row] for row in grid)
    rule = ["---"] + ["---:"] * (len(head) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def _latex(grid: list[list[str]]) -> str:
    """Returns a `tabular` for the booktabs package."""
    escapes = str.maketrans({each: rf"\{each}" for each in "&%$#_{}"} | _IN_LATEX)
    head, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in grid)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
