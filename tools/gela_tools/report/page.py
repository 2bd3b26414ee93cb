"""Putting a report together. The page holds its data as JSON, and its script draws from that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import replacing
from gela_envs.outcomes import SUCCESS
from gela_tools.pages import whole_page
from gela_tools.report.browser import browse
from gela_tools.report.entries import Entry
from gela_tools.report.figures import charts, score_table

PICTURED = 16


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
    content = msgspec.json.encode({"sections": sections}).replace(b"<", rb"\u003c")
    with replacing(Path(path)) as scratch:
        scratch.write_text(whole_page(files(__package__), "report", content.decode()), encoding="utf-8")


def _place(entry: Entry) -> tuple[str, str, str]:
    options = entry.world.options
    return entry.task.name, options.split.partition("@")[0], str(options.data and Path(options.data).absolute())


def _section(
    entries: Sequence[Entry], baselines: Mapping[str, Entry], episodes: int | None, pictured: int, scans: Path | None
) -> dict[str, Any]:
    task, view, options, parts = entries[0].task, entries[0].view, entries[0].world.options, list[dict[str, Any]]()
    for entry in entries:
        outcomes = Counter(task.outcome(entry.world, each) for each in entry.attempts)
        parts.append(
            {
                "name": entry.name,
                "outcomes": {name: outcomes[name] for name in (SUCCESS, *task.causes)},
                "charts": charts(entry.run, task) if entry.run else [],
                "episodes": browse(entry, episodes or view.browsed, pictured),
            }
        )
    built_in = f"The built-in {task.built_in_scenes}, which are not the published benchmark."
    return {
        "title": f"{task.title} {options.split}",
        "source": f"Episodes from {Path(options.data).absolute().name}." if options.data else built_in,
        "kind": view.kind,
        "radius": task.success_radius_m,
        "actions": view.action_names(),
        "rules": dict(task.causes),
        "scores": score_table(entries, baselines),
        "entries": parts,
        "maps": view.maps((record for part in parts for record in part["episodes"]), scans),
    }
