"""The human baseline. A person at a page is the agent of the usual rollout loop."""

import queue
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from gela_core import InputError, SimulatorFault
from gela_core.files import exclusively, write_json
from gela_core.reading import read_json
from gela_envs import Behaviour, Trajectory, rollout
from gela_envs.aerial.actions import ACTIONS, CLIMB_M, action_between
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.records import row_pose
from gela_envs.aerial.world.cameras import DEPTH_RANGE_M
from gela_envs.aerial.world.narration import sign_line
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.results import flight_record, has_succeeded
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.world import Arrays
from gela_envs.pictures import panels
from gela_tools.flights.episodes import episode_record, write_episodes
from gela_tools.pages import whole_page
from gela_tools.pages.server import serving

_PATIENCE_S = 24 * 3600  # with a pilot
_FRAME_DEADLINE_S = 1800  # a new scene may have to start, several times
_NEAR_GROUND_M = 2 * CLIMB_M + 0.5
_SIDE = 448  # pixels


class _Press(msgspec.Struct):
    turn: int  # that of the view which it answers, so that a second tab or a double click does nothing
    action: Annotated[int, msgspec.Meta(ge=0, lt=ACTIONS)] = 0


class Logbook:
    """A pilot's folder: results.json, and the successful flights as demonstrations in train.json."""

    def __init__(self, folder: Path, dataset: AerialDataset, wanted: Sequence[int], options: AerialOptions) -> None:
        """`dataset` has all the split's scenes, since the folder may have flights from a day with another."""
        self._path, self._dataset, self._wanted, self._options = folder / "results.json", dataset, wanted, options
        self.records: dict[str, dict[str, Any]] = {}
        if self._path.exists():
            self.records = read_json(self._path, dict[str, dict[str, Any]], "a pilot's results")
        if not self.records and any(folder.glob("[!.]*")):
            raise InputError(f"{folder} holds other files. Choose another --out.")
        for name in self.records:
            dataset.find(name)

    @property
    def waiting(self) -> list[int]:
        return [episode for episode in self._wanted if self._dataset.ids[episode] not in self.records]

    @property
    def successes(self) -> list[str]:
        return [name for name, record in self.records.items() if has_succeeded(record, self._options.task)]

    @property
    def summary(self) -> str:
        flown = len(self.records)
        outcome = f"{len(self.successes)} of {flown} flights succeeded."
        outcome = outcome if self._dataset.labelled else f"{flown} flights. Not scored: the split has no goals."
        if scenes := ", ".join(map(str, sorted(set(self._dataset.scenes[self.waiting].tolist())))):
            return f"{outcome} For more, start the simulator with another scene ({scenes}), and run the command again."
        return outcome

    def add(self, flown: Trajectory) -> None:
        dataset, name = self._dataset, flown.episode_id
        self.records[name] = flight_record(dataset, name, flown.route, flown.ending, flown.metrics)
        write_json(self._path, self.records)
        if shown := list(map(self._demonstration, self.successes)):
            write_episodes(self._path.with_name("train.json"), shown, self._options.built_in)

    def _demonstration(self, name: str) -> dict[str, Any]:
        dataset, poses = self._dataset, list(map(row_pose, self.records[name]["trajectory"]))
        episode, moves = dataset.find(name), list(map(action_between, poses, poses[1:]))
        return episode_record(name, name, int(dataset.scenes[episode]), dataset.texts[episode], poses[0], moves)


class _HumanPilot:
    """An `Agent` that shows each observation on the page, and waits for a key."""

    def __init__(self, world: AerialWorld) -> None:
        self._world, self._presses, self._changed = world, queue.Queue[int](), threading.Condition()
        self._first_turn = secrets.randbelow(2**48)  # so that a tab which an earlier run left open answers no view
        self._view: dict[str, Any] = {"turn": self._first_turn}
        self.progress = ""

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        for fault in self._world.faults.values():
            raise SimulatorFault(fault)
        steps, info = memories[0] or 0, self._world.describe(np.zeros(1, np.int64))
        frames = panels.frame_panel(observation["rgb"][0], _SIDE), panels.depth_panel(observation["depth"][0], _SIDE)
        below_m = _room_below_m(observation["depth"][0], info["scene"][0] in self._world.options.depth_vis_scenes)
        view = {
            "instruction": info["instruction"][0],
            "episode": info["episode_id"][0],
            "frames": list(map(panels.as_data_uri, frames)),
            "signs": [sign_line(each) for each in info["signs"][0]] if "signs" in info else [],
            "credit": self._world.credit,
            "below_m": below_m if below_m < _NEAR_GROUND_M else None,
        }
        climbed_m = self._world.route(0)[0][2] - info["pose"].item(0, 2)  # which a policy knows from its own moves too
        action = self.ask(view | {"steps": steps, "limit": self._world.options.max_steps, "climbed_m": climbed_m})
        return np.eye(ACTIONS)[[action]], [steps + 1]

    def ask(self, view: dict[str, Any]) -> int:
        self.show(view)
        try:
            return self._presses.get(timeout=_PATIENCE_S)
        except queue.Empty:
            raise TimeoutError("Nobody has flown for a day. Run the same command to go on.") from None

    def show(self, view: dict[str, Any]) -> None:
        with self._changed:
            self._view = view | {"turn": self._view["turn"] + 1, "progress": self.progress}
            self._changed.notify_all()

    def close(self) -> None:
        """Wakes the requests that wait for a frame, which will now never come."""
        if not self._view.get("last"):
            self.show({"error": "The server has stopped; see its terminal. Finished flights are saved.", "last": True})

    def look(self, question: dict[str, Any]) -> dict[str, Any]:
        return self._after(self._first_turn)

    def press(self, question: _Press) -> dict[str, Any]:
        if question.turn != self._view["turn"] or self._view.get("last"):
            return self._after(self._first_turn)
        self._presses.put(question.action)
        return self._after(question.turn)

    def _after(self, turn: int) -> dict[str, Any]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._view["turn"] > turn, _FRAME_DEADLINE_S):
                raise TimeoutError("The simulator has not answered. See the terminal.")
            return self._view


def _room_below_m(depth: np.ndarray, planar: bool) -> float:
    """How far under the drone the nearest thing in a depth frame's lowest row is. The camera sees nothing steeper."""
    sideways = (np.arange(size := len(depth)) + 0.5) * 2 / size - 1
    downward = 1 - 1 / size
    ahead = depth[-1, :, 0] / (1 if planar else np.sqrt(1 + sideways**2 + downward**2))
    return float(ahead.min() * DEPTH_RANGE_M * downward)


def pilot(world: AerialWorld, names: Sequence[str], out: Path, port: int, ready: Callable[[str], None]) -> Logbook:
    """Serve the page until those episodes are flown that the simulator can show, and the folder does not have.

    With no `names`, they are one instruction of each flight, scene by scene.
    """
    options, shown = world.options, set(world.episode_ids)
    whole = replace(options, scenes=None).dataset()
    episodes = list(map(whole.find, dict.fromkeys(names))) or sorted(whole.first_episodes, key=whole.scenes.item)
    episodes = [each for each in episodes if options.scenes is None or whole.scenes[each] in options.scenes]
    with exclusively(out):
        logbook, person = Logbook(out, whole, episodes, options), _HumanPilot(world)
        if not (waiting := [whole.ids[each] for each in logbook.waiting if whole.ids[each] in shown]):
            return logbook
        page = whole_page(files(__package__), "pilot")
        with serving(page, {"/look": person.look, "/press": person.press}, port) as address, closing(person):
            ready(address)
            for name in waiting:
                person.progress = f"Episode {len(episodes) - len(logbook.waiting) + 1} of {len(episodes)}"
                (flown,) = rollout(world, person, [world.find(name)], Behaviour(greedy=True, keep_observations=False))
                if flown.fault:
                    raise SimulatorFault(flown.fault)
                logbook.add(flown)
                ending = {"ending": flown.ending.name.lower(), "metrics": flown.metrics, "last": name == waiting[-1]}
                (person.show if ending["last"] else person.ask)(ending | {"closing": logbook.summary})
        return logbook
