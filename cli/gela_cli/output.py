"""What the verbs show: progress, and scores as a table or as JSON."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from gela_envs import WorldOptions
from gela_envs.scores import Metric, format_scores

T = TypeVar("T")


def tracked(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """The items, with a progress bar on standard error if that is a terminal."""
    console = Console(stderr=True)
    return track(items, what, total, console=console, transient=True, disable=not console.is_terminal)


def print_table(
    title: str, rows: Mapping[str, Mapping[str, float]], digits: int = 2, own: Sequence[Metric] = ()
) -> None:
    cells = {name: format_scores(scores, digits, own) for name, scores in rows.items()}
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in next(iter(cells.values())):
        table.add_column(heading, justify="right")
    for name, row in cells.items():
        table.add_row(name, *row.values())
    # Names are users' text, so they are not markup; and a wide console never shortens a number.
    console = Console(markup=False, emoji=False, highlight=False, width=1000)
    console.print(title)
    console.print(table)


def print_scores(
    name: str,
    options: WorldOptions,
    episodes: int,
    scores: Mapping[str, float],
    as_json: bool,
    not_flown: Sequence[str] = (),
) -> None:
    where = describe_split(options)
    if not_flown:
        print(f"Could not fly {len(not_flown)}, which count as failures: {', '.join(not_flown)}", file=sys.stderr)
    if as_json:
        print(json.dumps({**scores, "episodes": episodes} | ({"not_flown": not_flown} if not_flown else {})))
    elif scores:
        print_table(
            f"{episodes:,} episodes of {where}. Distances in metres, rates in percent.",
            {name: scores},
            3,
            options.task.metrics,
        )
    else:
        print(f"{episodes:,} episodes of {where}. The split has no goals, so there are no scores.")


def describe_split(options: WorldOptions) -> str:
    return f"{options.task.title} {options.split} in {options.data or f'the built-in {options.task.built_in_scenes}'}"


def announce_page(address: str) -> None:
    print(address, flush=True)
    print("Open that in a browser. Ctrl-C ends it, and what was finished is kept.", file=sys.stderr)
