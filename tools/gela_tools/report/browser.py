"""The episodes that a report lets you step through. They are run again, to learn what happened at each step."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from gela_envs import Behaviour, Ending, Trajectory
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.world import AerialWorld
from gela_envs.indoor.views import VIEW_HEADINGS
from gela_envs.pictures import panels
from gela_envs.replay import replay
from gela_envs.rollout import Step
from gela_envs.scores import format_scores
from gela_envs.tasks import TaskWorld
from gela_envs.text import TURN_BREAK
from gela_tools.report.attention_maps import attention_maps
from gela_tools.report.entries import Attempt, Entry
from gela_tools.report.outcomes import outcome
from gela_training.data.collector import runs_a_simulator

_FRAMES = 900  # for each entry; about 4 MB
_FRAME = 128
_LONGEST = STEP_LIMIT  # steps that are shown


def browse(entry: Entry, episodes: int, pictured: int) -> list[dict[str, Any]]:
    """A fixed random sample. The first `pictured` also get frames and attention, as far as the room for them goes."""
    sample = [entry.attempts[number] for number in np.random.default_rng(0).permutation(len(entry.attempts))[:episodes]]
    fitting = np.searchsorted(np.cumsum([len(each.route) for each in sample[:pictured]]), _FRAMES, side="right")
    records = {entry.world.episode_ids[each.episode]: _record(entry.world, each) for each in sample}
    for some, detailed in ((sample[:fitting], True), (sample[fitting:], False)):
        for trajectory in _retrace(entry, some, records, detailed) if some else ():
            records[trajectory.episode_id] |= {"pictured": True} | attention_maps(entry, trajectory)
    return list(records.values())


def _record(world: TaskWorld, attempt: Attempt) -> dict[str, Any]:
    route, episode = attempt.route[: _LONGEST + 1], attempt.episode
    if isinstance(world, AerialWorld):
        route, reference = route.round(2), world.dataset.flight(episode).reference[:, :3].round(1)
    else:
        reference = world.dataset.episodes.references.row(episode)
    return {
        "id": world.episode_ids[episode],
        "scene": str(world.episode_scenes[episode]),
        "text": world.dataset.texts[episode].replace(TURN_BREAK, "\n"),
        "outcome": outcome(world, attempt),
        "scores": format_scores(
            {name: attempt.metrics[name] for name in ("gp", "ne", "tl", "ndtw") if name in attempt.metrics}, 1
        ),
        "route": route.tolist(),
        "reference": reference.tolist(),
        "steps": [],
    }


def _retrace(entry: Entry, attempts: Sequence[Attempt], records: dict[str, Any], detailed: bool) -> list[Trajectory]:
    """Fills in the records' steps. If `detailed`, returns the trajectories too."""
    options, policy = entry.world.options, entry.policy
    if isinstance(options, AerialOptions):
        blind = not detailed and policy is None
        options = replace(options, collisions=False, simulator="none" if blind else options.simulator)
        attempts = sorted(attempts, key=lambda each: entry.world.episode_scenes[each.episode])
    if policy is None:
        options = replace(options, max_steps=_LONGEST + 1)
    actions = {each.episode: entry.actions(each)[:_LONGEST] for each in attempts}
    stopped = {entry.world.episode_ids[each.episode] for each in attempts if each.ending == Ending.STOPPED}

    def watch(step: Step) -> None:
        info = world.describe(step.slots)
        for row, slot in enumerate(step.slots.tolist()):
            name = info["episode_id"][row]
            if not step.actions[row] and name not in stopped:
                continue  # this STOP only ends the replay
            records[name]["steps"].append(_step(world, step, info, row))
            if detailed and isinstance(world, AerialWorld) and (frames := world.frames(slot)):
                both = np.hstack([panels.frame_panel(frames[0], _FRAME), panels.depth_panel(frames[1], _FRAME)])
                records[name]["steps"][-1]["view"] = panels.as_data_uri(both, 70)

    with closing(options.open(2 if runs_a_simulator(options) else 32)) as world:
        if policy:
            policy.attach(world)
        trajectories = list(replay(world, actions, policy, watch, Behaviour(keep_observations=detailed)))
    return trajectories if detailed else []


def _step(world: TaskWorld, step: Step, info: dict[str, np.ndarray], row: int) -> dict[str, Any]:
    """A choice is an action in the air. Indoors it is a node, or −1 for STOP."""
    found: dict[str, Any] = {}
    if isinstance(world, AerialWorld):
        choices = list(range(world.action_space.n))
    else:
        building = world.dataset.building_of(world.find(info["episode_id"][row]))
        choices = [-1, *map(building.node, info["candidates"][row])]
        found["heading"] = round(VIEW_HEADINGS.item(info["view_index"][row]), 2)
    if step.logits is not None:
        chances = softmax(step.logits[row].astype(float)).round(2).tolist()
        found["chances"] = {choice: chance for choice, chance in zip(choices, chances, strict=False) if chance}
    return found | {"took": choices[step.actions[row]], "teacher": choices[step.teacher_actions[row]]}
