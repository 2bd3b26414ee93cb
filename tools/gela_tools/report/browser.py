"""The episodes that a report lets you step through. They are run again, to learn what happened at each step."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from scipy.special import softmax

from gela_envs import Behaviour, Ending, Step, Trajectory, World, WorldWrapper
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.pictures import panels
from gela_envs.replay import replay
from gela_envs.results import Attempt
from gela_envs.scores import format_scores
from gela_tools.report.attention_maps import attention_maps
from gela_tools.report.entries import Entry

_FRAMES = 900  # for each entry; about 4 MB
_LONGEST = STEP_LIMIT  # steps that are shown
_SCORES = ("gp", "ne", "tl", "ndtw")  # that are shown with each episode, besides a task's own


def browse(entry: Entry, episodes: int, pictured: int) -> list[dict[str, Any]]:
    """A fixed random sample. The first `pictured` also get frames and attention, as far as the room for them goes."""
    sample = [entry.attempts[number] for number in np.random.default_rng(0).permutation(len(entry.attempts))[:episodes]]
    records = {each.episode_id: _record(entry, each) for each in sample}
    lengths = [len(records[each.episode_id]["route"]) for each in sample[:pictured]]
    fitting = np.searchsorted(np.cumsum(lengths), _FRAMES, side="right")
    for some, detailed in ((sample[:fitting], True), (sample[fitting:], False)):
        for trajectory in _retrace(entry, some, records, detailed) if some else ():
            records[trajectory.episode_id] |= {"pictured": True} | attention_maps(entry, trajectory)
    return list(records.values())


def _record(entry: Entry, attempt: Attempt) -> dict[str, Any]:
    world, task, (route, reference) = entry.world, entry.task, entry.view.paths(attempt)
    episode, shown = world.find(attempt.episode_id), (*_SCORES, *(metric.name for metric in task.metrics))
    scores = format_scores({name: attempt.metrics[name] for name in shown if name in attempt.metrics}, 1, task.metrics)
    return {
        "id": attempt.episode_id,
        "scene": str(world.episode_scenes[episode]),
        "text": world.episode_texts[episode] if world.episode_texts else "",
        "outcome": task.outcome(world, attempt),
        "scores": scores
        | {f"named {name}": str(value).replace("None", "none") for name, value in attempt.answer.items()},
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


def _retrace(entry: Entry, attempts: Sequence[Attempt], records: dict[str, Any], detailed: bool) -> list[Trajectory]:
    """Fills in the records' steps. If `detailed`, returns the trajectories too."""
    view, policy = entry.view, entry.policy
    options = view.replay_options(seeing=detailed or policy is not None)
    if policy is None and view.kind != "plain":  # someone else's file may have had another limit
        options = options.changed(max_steps=_LONGEST + 1)
    stopped = {each.episode_id for each in attempts if each.ending == Ending.STOPPED}

    def watch(step: Step) -> None:
        info = world.describe(step.slots)
        for row, slot in enumerate(step.slots.tolist()):
            name = world.episode_ids[world.playing[slot]]
            if not step.actions[row] and name not in stopped:
                continue  # this STOP only ends the replay
            records[name]["steps"].append(found := _step(step, row, *view.choices(info, row)))
            if detailed and (picture := view.picture(world, slot)) is not None:
                found["view"] = panels.as_data_uri(picture, 70)

    with closing(_Tracked(options.open(2 if options.external_simulator else 32))) as world:
        if policy:
            policy.attach(world)
        by_scene = sorted(attempts, key=lambda each: world.episode_scenes[world.find(each.episode_id)])
        actions = {world.find(each.episode_id): view.actions(each)[:_LONGEST] for each in by_scene}
        trajectories = list(replay(world, actions, policy, watch, Behaviour(keep_observations=detailed)))
    return trajectories if detailed else []


def _step(step: Step, row: int, choices: list[int], found: dict[str, Any]) -> dict[str, Any]:
    if step.logits is not None:
        chances = defaultdict[int, float](float)
        for choice, chance in zip(choices, softmax(step.logits[row].astype(float)).tolist(), strict=True):
            chances[choice] += chance
        found["chances"] = {choice: rounded for choice, chance in chances.items() if (rounded := round(chance, 2))}
    return found | {"took": choices[step.actions[row]], "teacher": choices[step.teacher_actions[row]]}
