"""A live flight: one episode through the usual rollout loop, kept within limits and recorded as it goes."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from gela_core.errors import InputError, SimulatorFault, require_at_least
from gela_core.files import append_line, write_json
from gela_core.signals import uninterrupted
from gela_envs.aerial.actions import NAMES, STOP, UP, after
from gela_envs.aerial.live.world import LiveWorld, rehearse
from gela_envs.aerial.records import reference_rows, row_pose, unlabelled_record
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.cameras import DEPTH_RANGE_M, has_collided
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.results import flight_record
from gela_envs.aerial.world.world import LEAST_MAP_M, AerialWorld
from gela_envs.contracts.rollout import Agent, Behaviour, Step, reads_text, rollout
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Arrays, Ending
from gela_envs.pictures import panels
from gela_envs.pictures.video import recording
from gela_sim_bridge.live.autopilot import Autopilot
from gela_sim_bridge.live.drone import LiveDrone
from gela_sim_bridge.live.guard import Unsafe
from gela_sim_bridge.pose import Pose

TYPED = "typed"  # the split, and the episode, that a typed instruction becomes
_ROUNDING_M = 1e-6
_STEPS_VERSION = 1  # of the lines of steps.jsonl
_WORDS_SHOWN = 3  # on either side of the one that the policy is on

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FlightLimits:
    """The bounds of a live flight. By default there are none."""

    max_height_m: float = math.inf  # above the flight's start
    max_distance_m: float = math.inf  # from there, over the ground
    max_time_s: float = math.inf
    clearance_m: float | None = None  # that a move must leave between the drone's middle and whatever is in its way

    def __post_init__(self) -> None:
        require_at_least(0, **vars(self))

    def objection(self, start: Pose, pose: Pose, action: int, elapsed_s: float) -> str | None:
        """Returns why an action must not be taken at `pose`, if it must not. The drone's guard keeps the clearance."""
        target = after(pose, action)
        if action == STOP:
            return None
        if (height_m := start.z - target.z) > self.max_height_m + _ROUNDING_M:
            return f"it would be {height_m:.0f} m above the start, and --max-height-m is {self.max_height_m:g}"
        if (distance_m := start.ground_distance(target)) > self.max_distance_m + _ROUNDING_M:
            return f"it would be {distance_m:.0f} m from the start, and --max-distance-m is {self.max_distance_m:g}"
        if elapsed_s >= self.max_time_s:
            return f"it has flown for {elapsed_s:.0f} s, and --max-time-s is {self.max_time_s:g}"
        return None


MULTIROTOR_LIMITS = FlightLimits(max_height_m=120, max_distance_m=500, max_time_s=900, clearance_m=1)


class Decision(NamedTuple):
    step: int
    action: str
    chance: float  # that the policy gave it
    pose: Pose  # as the simulator measured it
    reading: str = ""  # the part of the instruction that the policy is on, if it can tell

    def __str__(self) -> str:
        x, y, z, yaw = self.pose
        where = f"north {x:7.1f}  east {y:7.1f}  up {0 - z:5.1f}  yaw {np.degrees(yaw):4.0f}"
        return f"{self.step:3}  {where}  {self.action} ({self.chance:.0%})" + f"  {self.reading}".rstrip()


class _ReadingAgent:
    """Passes calls on to an agent, and notes the words of the instruction that it has come to."""

    def __init__(self, agent: Agent, world: AerialWorld, episode: int) -> None:
        text = world.dataset.texts[episode]
        self._agent: Any = agent
        self.reads_text = reads_text(agent)
        self.words = ""
        self._written = list(re.finditer(r"\S+", text))
        self._spans = world.vocabulary.spans(text)
        if unknown := world.vocabulary.unknown_words(text):
            _log.warning("The policy does not know these words: %s.", ", ".join(unknown))
        if (kept := len(world.instruction(episode))) < len(self._spans):
            lost = text[self._spans[kept - world.vocabulary.has_ends][0] :]
            _log.warning("The policy reads only %d tokens, so the instruction is cut before %.60r.", kept, lost)

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        logits, memories = self._agent.act(observation, memories)
        place = self._agent.word_in_hand(memories[0]) if hasattr(self._agent, "word_in_hand") else None
        if place is not None:
            start = self._spans[min(place, len(self._spans) - 1)][0]
            at = max(sum(word.start() <= start for word in self._written) - 1, 0)
            shown = [f"[{word[0]}]" if number == at else word[0] for number, word in enumerate(self._written)]
            self.words = " ".join(shown[max(at - _WORDS_SHOWN, 0) : at + _WORDS_SHOWN + 1])
        return logits, memories


@dataclass(frozen=True)
class LiveFlight:
    drone: LiveDrone
    agent: Agent
    options: AerialOptions
    out: Path
    show: Callable[[Decision], None]
    limits: FlightLimits

    def of_episode(self, episode_id: str, text: str | None = None) -> Trajectory:
        """Fly one episode of the options' split, from its own start. `text` stands in for its instruction."""
        dataset = self.options.dataset()
        episode = dataset.find(episode_id)
        flight = dataset.flight(episode)
        self.drone.showable([flight.scene])
        if text is None:
            world = LiveWorld(replace(self.options, scenes=(flight.scene,)), self._autopilot)
        else:
            self._require_whole(text)
            more: dict[str, Any] = {"episode_id": episode_id, "trajectory_id": dataset.trajectory_ids[episode]}
            if dataset.labelled:
                rows = reference_rows(flight.reference.tolist())
                more |= {"goals": [{"position": flight.goal}], "reference_path": rows}
            world = self._typed_world(text, flight.scene, flight.start, more)
        self.out.mkdir(parents=True, exist_ok=True)
        episode = world.find(episode_id)
        reader = self._prepared(world, episode)
        with self._autopilot.in_control(flight.start):
            return self._recorded(world, episode, reader)

    def from_here(self, text: str) -> Trajectory:
        """Fly from where the vehicle is, with no goal."""
        self._require_whole(text)
        drone, scene = self.drone, self.drone.settings.gela_scene or 0
        reader = self._prepared(self._typed_world(text, scene, drone.pose, {}), 0)
        with self._autopilot.in_control(None) as start:
            if not drone.multirotor and has_collided(drone.capture(0, scene, start).depth_m / DEPTH_RANGE_M):
                start = after(start, UP)  # a camera that lies on the ground has not crashed
            return self._recorded(self._typed_world(text, scene, start, {}), 0, reader)

    @cached_property
    def _autopilot(self) -> Autopilot:
        return Autopilot(self.drone, self.limits.clearance_m, self.limits.max_height_m)

    def _prepared(self, world: AerialWorld, episode: int) -> _ReadingAgent:
        """Does before the flight all that is slow the first time, such as compiling."""
        reader = _ReadingAgent(self.agent, world, episode)
        rehearse(reader, world.options, episode, self.drone.latest_frame(world.dataset.flight(episode).scene))
        return reader

    def _require_whole(self, text: str) -> None:
        """Refuses a text that would be cut. The benchmark cuts a split's, but a person would not expect that."""
        vocabulary, most = self.options.named_vocabulary(), self.options.max_tokens
        if vocabulary and (tokens := len(vocabulary.spans(text))) > most:
            raise InputError(f"The instruction has {tokens} tokens, and the policy reads only {most}. Shorten it.")

    def _typed_world(self, text: str, scene: int, start: Pose, more: dict[str, Any]) -> LiveWorld:
        """Returns a world whose split is one episode, with a typed instruction."""
        episode = unlabelled_record(TYPED, "", scene, text, start)
        write_json(self.out / f"{TYPED}.json", {"episodes": [episode | more]}, indent=2)
        settings = {name: getattr(self.options, name) for name in AerialOptions.names()}
        settings |= {"data": self.out, "split": TYPED, "teacher": AerialOptions.teacher}
        return LiveWorld(AERIAL.options(**settings), self._autopilot)

    def _recorded(self, world: AerialWorld, episode: int, reader: _ReadingAgent) -> Trajectory:
        """Flies an episode. Its files are brought up to date at each step, so a killed flight leaves them too."""
        decisions: list[Decision] = []
        drone, began_s = self.drone, self.drone.clocks_s()
        flight, text, name = world.dataset.flight(episode), world.dataset.texts[episode], world.episode_ids[episode]

        def save(route: list[Any], ending: Ending, metrics: dict[str, float]) -> None:
            write_json(self.out / "flight.json", {name: flight_record(world.dataset, name, route, ending, metrics)})

        def watch(step: Step) -> None:
            assert step.logits is not None
            if world.faults:  # there is no frame, and no action will be taken
                return
            action = step.actions.item()
            chance = softmax(step.logits[0])[action].item()
            decision = Decision(len(decisions), NAMES[action], chance, drone.pose, reader.words)
            with uninterrupted():
                decisions.append(decision)
                way = np.array([each.pose for each in decisions])[:, 1::-1]
                reference = flight.reference[:, 1::-1]
                route = panels.map_panel(way, reference, drone.pose.yaw, LEAST_MAP_M)
                seen = panels.frame_panel(step.observation["rgb"][0]), panels.depth_panel(step.observation["depth"][0])
                film(panels.captioned([*seen, route], " ".join(str(decision).split()), text, drone.credit))
                commanded = world.route(0)
                save(commanded, Ending.FAULT, {})
                append_line(self.out / "steps.jsonl", {"version": _STEPS_VERSION} | decision._asdict())
            self.show(decision)
            elapsed_s = np.subtract(drone.clocks_s(), began_s).min()  # a slow simulator does not use up the time
            if objection := self.limits.objection(flight.start, row_pose(commanded[-1]), action, elapsed_s):
                raise Unsafe(objection)

        (self.out / "steps.jsonl").touch()
        try:
            with recording(self.out / "flight.mp4", growing=True) as film:
                (flown,) = rollout(world, reader, [episode], Behaviour(greedy=True, keep_observations=False), watch)
        except Unsafe as objection:
            raise SimulatorFault(f"Refused step {decisions[-1].step} ({decisions[-1].action}): {objection}.") from None
        save(flown.route, flown.ending, flown.metrics)
        return flown
