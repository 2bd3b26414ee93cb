"""What the verbs show: scores as a table or as JSON."""

import json
import sys
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from gela_core.progress import end_heartbeat
from gela_envs import WorldOptions
from gela_envs.scoring.scores import Metric, format_scores

_NAMED = 20  # episodes, in a message


def print_table(
    title: str, rows: Mapping[str, Mapping[str, float]], digits: int = 2, own: Sequence[Metric] = ()
) -> None:
    print_cells(title, {name: format_scores(scores, digits, own) for name, scores in rows.items()})


def print_cells(title: str, cells: Mapping[str, Mapping[str, str]]) -> None:
    """Prints a table from each row's cells, which are keyed by their columns' headings."""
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
    more: Mapping[str, object] = {},  # for the JSON
) -> None:
    where = options.description
    if not_flown:
        where += f", of which {len(not_flown):,} could not be flown and count as failures"
        some = ", ".join(not_flown[:_NAMED]) + (", …" if len(not_flown) > _NAMED else "")
        print(f"Could not fly {len(not_flown):,}, which count as failures: {some}", file=sys.stderr)
    if as_json:
        print(json.dumps({**scores, "episodes": episodes, **more} | ({"not_flown": not_flown} if not_flown else {})))
    elif scores:
        title = f"{episodes:,} episodes of {where}. Distances in metres, rates in percent."
        print_table(title, {name: scores}, digits=3, own=options.task.metrics)
    else:
        print(f"{episodes:,} episodes of {where}. The split has no goals, so there are no scores.")


def announce_page(address: str) -> None:
    end_heartbeat()
    print(address, flush=True)
    print("Open that in a browser. Ctrl-C ends it, and what was finished is kept.", file=sys.stderr)
