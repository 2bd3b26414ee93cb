"""The episodes that a report lets you step through. They are run again, to learn what happened at each step."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from gela_agent.backbone.policy import Backbone
from gela_envs import Behaviour, Step, Trajectory, World, WorldWrapper
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.contracts.rollout import replay
from gela_envs.indoor.maps.world import has_map
from gela_envs.pictures import panels
from gela_envs.scoring.scores import format_scores
from gela_tools.report.chat import add_turns
from gela_tools.report.entries import Entry
from gela_tools.report.instructions import attention_maps, excerpt
from gela_tools.report.sampling import fitting, spread_order
from gela_training.evaluation.evaluate import threads_for

PICTURED = 16  # episodes, by default
# Of pictured steps, for each entry; 900 are about 4 MB. A browser would not open a page with many more than the most.
_USUAL_ROOM, _MOST_ROOM = 900, 20_000
_LONGEST = STEP_LIMIT  # steps that are shown
_SCORES = ("gp", "ne", "tl", "ndtw")  # that are shown with each episode, besides a task's own


class Browsing(NamedTuple):
    """What the user asked to see. None is the default."""

    episodes: int | None
    pictured: int | None
    named: Sequence[str]
    scans: Path | None


def browse(entries: Sequence[Entry], asked: Browsing) -> tuple[list[dict[str, Any]], str]:
    """Returns the episodes of each of one split's entries, and a notice if fewer are pictured than was asked for."""
    outcomes = {entry.name: entry.outcomes for entry in entries}
    order = spread_order(outcomes, asked.named)
    named = len(set(asked.named) & set(order))
    wanted = PICTURED if asked.pictured is None else asked.pictured
    listed = order[: max(asked.episodes or max(entries[0].view.browsed, wanted), named)]
    records = [{name: _record(each, name) for name in listed if name in each.by_id} for each in entries]
    for record in (each[name] for each in records for name in asked.named if name in each):
        record["named"] = True

    steps = {name: max(len(each[name]["route"]) for each in records if name in each) for name in listed}
    room = _USUAL_ROOM if asked.pictured is None else _MOST_ROOM
    pictured = fitting(listed[: max(wanted, named)], outcomes, steps, room, asked.named)
    short = ""
    if len(pictured) < min(asked.pictured or 0, len(order)):
        limit = f"--episodes is {len(listed):,}" if len(pictured) == len(listed) else f"a page holds {room:,} pictures"
        short = f"Only {len(pictured):,} of the {wanted:,} episodes asked for are pictured, since {limit}."
    return [_stepped(*each, set(pictured), asked.scans) for each in zip(entries, records, strict=True)], short


def _stepped(entry: Entry, records: dict[str, Any], pictured: set[str], scans: Path | None) -> dict[str, Any]:
    no_pictures = entry.view.why_no_pictures(scans)
    if no_pictures and not isinstance(entry.policy, Backbone):  # which would still have attention to show
        pictured = set()
    with threads_for(entry.policy):
        for trajectory in _retrace(entry, records.keys() & pictured, records, detailed=True):
            attention = attention_maps(entry, trajectory)
            if attention or not no_pictures:
                records[trajectory.episode_id] |= {"pictured": True} | attention
        list(_retrace(entry, records.keys() - pictured, records, detailed=False))
    if entry.chat:
        add_turns(entry.chat, records)
    return {"episodes": list(records.values()), "total": len(entry.attempts), "no_pictures": no_pictures}


def _record(entry: Entry, name: str) -> dict[str, Any]:
    world, task, attempt = entry.world, entry.task, entry.by_id[name]
    route, reference = entry.view.paths(attempt)
    episode = world.find(name)
    shown = [*_SCORES, *(metric.name for metric in task.metrics)]
    scores = format_scores({key: attempt.metrics[key] for key in shown if key in attempt.metrics}, 1, task.metrics)
    answers = {f"named {key}": str(value).replace("None", "none") for key, value in attempt.answer.items()}
    return {
        "id": name,
        "scene": str(world.episode_scenes[episode]),
        "text": excerpt(world.episode_texts[episode], task.keeps_text_end).shown if world.episode_texts else "",
        "outcome": entry.outcomes[name],
        "ending": "cut" if len(route) > _LONGEST + 1 else attempt.ending.name.lower(),
        "scores": scores | answers,
        "route": route[: _LONGEST + 1],
        "reference": reference,
        "steps": [],
    }


class _Tracked(WorldWrapper):
    """Knows which episode each slot is on."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.playing = np.zeros(world.agents, np.int64)

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self.playing[slots] = episodes


def _retrace(entry: Entry, names: Collection[str], records: dict[str, Any], detailed: bool) -> Iterator[Trajectory]:
    """Fills in the records' steps. If `detailed`, those have pictures, and the trajectories their observations."""
    if not names:
        return
    view, policy = entry.view, entry.policy
    options = view.replay_options(seeing=detailed or policy is not None)
    if policy is None and view.kind != "plain" and not has_map(entry.world):
        # Someone else's file may have had another limit.
        options = options.changed(max_steps=_LONGEST + 1)

    def watch(step: Step) -> None:
        info = world.describe(step.slots)
        for row, slot in enumerate(step.slots.tolist()):
            record = records[world.episode_ids[world.playing[slot]]]
            found = _step(step, row, *view.choices(info, row))
            if detailed and (picture := view.picture(world, slot)) is not None:
                found["view"] = panels.as_data_uri(picture, 70)
            if has_map(world):  # the page has a step for each edge, though a move to a far node is one decision
                found["decision"] = sum("decision" in each for each in record["steps"])
                record["steps"] += [{"passing": True}] * (len(world.route(slot)) - 1 - len(record["steps"]))
            if step.actions[row] or record["ending"] == "stopped":
                record["steps"].append(found)
            else:  # this STOP only ends the replay, so the state is shown without a choice
                record["end"] = {key: value for key, value in found.items() if key not in ("took", "chances")}

    with closing(_Tracked(options.open(2 if options.external_simulator else 32))) as world:
        if policy:
            policy.attach(world)
        by_scene = sorted(names, key=lambda name: (world.episode_scenes[world.find(name)], name))
        actions = {world.find(name): view.actions(entry.by_id[name])[:_LONGEST] for name in by_scene}
        behaviour = Behaviour(seed=entry.evaluation_seed, keep_observations=detailed)
        yield from replay(world, actions, policy, watch, behaviour)


def _step(step: Step, row: int, choices: list[int], found: dict[str, Any]) -> dict[str, Any]:
    if step.logits is not None:
        chances = defaultdict[int, float](float)
        for choice, chance in zip(choices, softmax(step.logits[row].astype(float)).tolist(), strict=True):
            chances[choice] += chance
        found["chances"] = {choice: round(chance, 2) for choice, chance in chances.items() if round(chance, 2)}
    return found | {"took": choices[step.actions[row]], "teacher": choices[step.teacher_actions[row]]}
