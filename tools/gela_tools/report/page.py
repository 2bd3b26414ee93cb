"""Putting a report together. The page holds its data as JSON, and its script draws from that."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import replacing
from gela_envs.scoring.outcomes import NOT_FLOWN, NOT_FLOWN_RULE, SUCCESS
from gela_tools.pages import whole_page
from gela_tools.report.browser import Browsing, browse
from gela_tools.report.entries import Entry
from gela_tools.report.scores import charts, notices, score_tables, usual_baselines
from gela_training.experiments.sources import numbered, shared_episodes

_SCRIPTS = ("drawing", "state", "figures", "list", "episode", "routes", "sight", "known", "chat")
_Place = tuple[str, str, str]  # a task, a split and its data


def write_report(
    path: str | Path,
    entries: Sequence[Entry],
    baselines: Sequence[Entry] = (),
    episodes: int | None = None,
    pictured: int | None = None,
    scans: Path | None = None,
    show: Sequence[str] = (),
) -> None:
    """Entries on the same split share a section, and are scored on the episodes that they share.

    The browser has a sample of `episodes`, of which so many are `pictured`. The ids in `show` are always among both.
    A split that has none of the `baselines` gets the usual ones. `scans` is Matterport3D's, for real panoramas.
    """
    require_counts(episodes, pictured)
    _require_known(show, entries)
    groups: dict[_Place, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.place, []).append(entry)
    groups = {place: _named_apart(some) for place, some in groups.items()}
    # Any refusal comes before the slow work.
    shared = {place: shared_episodes({each.name: each.by_id for each in some}) for place, some in groups.items()}
    asked = Browsing(episodes, pictured, show, scans)
    sections = [
        _section(some, [each for each in baselines if each.place == place], shared[place], asked)
        for place, some in groups.items()
    ]
    for section, title in zip(sections, numbered(each["title"] for each in sections), strict=True):
        section["title"] = title
    content = msgspec.json.encode({"sections": sections}).replace(b"<", rb"\u003c")
    with replacing(Path(path)) as scratch:
        scratch.write_text(whole_page(files(__package__), "report", content.decode(), _SCRIPTS), encoding="utf-8")


def require_counts(episodes: int | None, pictured: int | None) -> None:
    if (episodes is not None and episodes < 1) or (pictured or 0) < 0:
        raise InputError("A report needs at least one episode, and cannot picture fewer than none.")


def _require_known(show: Sequence[str], entries: Sequence[Entry]) -> None:
    for name in show:
        if not any(name in entry.by_id for entry in entries):
            example = entries[0].attempts[0].episode_id
            raise InputError(f"No source has an episode {name!r} to show. Check the id; they look like {example!r}.")


def _named_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Returns the entries under names that differ, since a link finds its sources by name."""
    names = numbered(each.name for each in entries)
    return [replace(entry, name=name) for entry, name in zip(entries, names, strict=True)]


def _section(
    entries: Sequence[Entry], baselines: Sequence[Entry], shared: Sequence[str], asked: Browsing
) -> dict[str, Any]:
    task, view, options = entries[0].task, entries[0].view, entries[0].world.options
    about_baselines = ""
    if not baselines:
        baselines, about_baselines = usual_baselines(entries)
    told = list(notices(entries, shared))
    browsed, room = browse(entries, asked)
    for warning in [*told, room] if room else told:
        logging.getLogger(__name__).warning(warning)
    parts = [_figures(entry, shared) | part for entry, part in zip(entries, browsed, strict=True)]
    lost = any(NOT_FLOWN in entry.outcomes.values() for each in entries for entry in each.seeds)
    split = options.split if len({each.world.options.split for each in entries}) == 1 else options.whole().split
    built_in = f"The built-in {task.built_in_scenes}, which are not the published benchmark."
    return {
        "title": f"{task.title} {split}",
        "source": f"Episodes from {Path(options.data).absolute().name}." if options.data else built_in,
        "notices": told,
        "models": [f"{each.name} is {each.chat.summary(shared)}" for each in entries if each.chat],
        "baselines": about_baselines,
        "room": room,
        "kind": view.kind,
        "radius": task.success_radius_m,
        "actions": view.action_names(),
        "rules": ({NOT_FLOWN: NOT_FLOWN_RULE} if lost else {}) | dict(task.causes),
        "scores": score_tables(entries, baselines, shared),
        "entries": parts,
        "maps": _maps(entries, browsed, asked.scans),
    }


def _figures(entry: Entry, shared: Sequence[str]) -> dict[str, Any]:
    outcomes = Counter(seed.outcomes[name] for seed in entry.seeds for name in shared)
    return {
        "name": entry.name,
        "seeds": len(entry.seeds),
        "outcomes": {name: outcomes[name] for name in (SUCCESS, *entry.task.causes, *outcomes)},
        "charts": charts(entry.run, entry.task) if entry.run else [],
    }


def _maps(entries: Sequence[Entry], browsed: Sequence[dict[str, Any]], scans: Path | None) -> dict[str, Any]:
    """Returns each scene's map, from the first entry that has been there: another's world may lack the scene."""
    records = [record for part in browsed for record in part["episodes"]]
    maps: dict[str, Any] = {}
    for entry, part in zip(entries, browsed, strict=True):
        scenes = {record["scene"] for record in part["episodes"]}
        maps |= entry.view.maps([record for record in records if record["scene"] in scenes], scans)
        records = [record for record in records if record["scene"] not in scenes]
    return maps
