"""Putting a report together. The page holds its data as JSON, and its script draws from that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import replacing
from gela_envs.aerial.actions import NAMES
from gela_tools.pages import whole_page
from gela_tools.report.browser import browse
from gela_tools.report.entries import Entry
from gela_tools.report.figures import charts, score_table
from gela_tools.report.outcomes import RULES, SUCCESS, outcome
from gela_tools.report.scenery import maps

BROWSED_WALKS, BROWSED_FLIGHTS, PICTURED = 2500, 120, 16


def write_report(
    path: str | Path,
    entries: Sequence[Entry],
    baselines: Sequence[Entry] = (),
    episodes: int | None = None,
    pictured: int = PICTURED,
    scans: Path | None = None,
) -> None:
    """Entries on the same split share a section. Scores are of all episodes; the browser has a sample of `episodes`.

    A split that has none of the `baselines` gets the usual ones. `scans` is Matterport3D's, for real panoramas.
    """
    if (episodes is not None and episodes < 1) or pictured < 0:
        raise InputError("A report needs at least one episode, and cannot picture fewer than none.")
    groups: dict[tuple[str, str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_place(entry), []).append(entry)
    sections = [
        _section(some, {each.name: each for each in baselines if _place(each) == place}, episodes, pictured, scans)
        for place, some in groups.items()
    ]
    content = msgspec.json.encode({"sections": sections, "rules": RULES, "actions": NAMES}).replace(b"<", rb"\u003c")
    with replacing(Path(path)) as scratch:
        scratch.write_text(whole_page(files(__package__), "report", content.decode()), encoding="utf-8")


def _place(entry: Entry) -> tuple[str, str, str]:
    options = entry.world.options
    return options.task, options.split.partition("@")[0], str(options.data and Path(options.data).absolute())


def _section(
    entries: Sequence[Entry], baselines: Mapping[str, Entry], episodes: int | None, pictured: int, scans: Path | None
) -> dict[str, Any]:
    world = entries[0].world
    task, split, data = world.options.task, world.options.split, world.options.data
    in_the_air, parts = task == "aerial", list[dict[str, Any]]()
    for entry in entries:
        outcomes = Counter(outcome(entry.world, each) for each in entry.attempts)
        parts.append(
            {
                "name": entry.name,
                "outcomes": {name: outcomes[name] for name in (SUCCESS, *RULES)},
                "charts": charts(entry.run) if entry.run else [],
                "episodes": browse(entry, episodes or (BROWSED_FLIGHTS if in_the_air else BROWSED_WALKS), pictured),
            }
        )
    built_in = f"The built-in {'cities' if in_the_air else 'houses'}, which are not the published benchmark."
    return {
        "title": f"{'AerialVLN' if in_the_air else task.upper()} {split}",
        "source": f"Episodes from {Path(data).absolute().name}." if data else built_in,
        "aerial": in_the_air,
        "scores": score_table(entries, baselines),
        "entries": parts,
        "maps": maps(world, (record for part in parts for record in part["episodes"]), scans),
    }
