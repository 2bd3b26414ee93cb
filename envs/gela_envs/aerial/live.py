"""A live flight: one episode through the usual rollout loop, recorded as it goes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.special import softmax

from gela_core import InputError
from gela_core.files import write_json
from gela_core.signals import uninterrupted
from gela_envs.aerial.actions import NAMES
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.picture import LEAST_MAP_M
from gela_envs.aerial.results import flight_record
from gela_envs.aerial.world import AerialWorld
from gela_envs.pictures import panels
from gela_envs.pictures.video import recording
from gela_envs.rollout import Agent, Behaviour, Step, rollout
from gela_envs.trajectory import Trajectory
from gela_envs.world import Ending
from gela_sim_bridge.airsim.live import LiveDrone
from gela_sim_bridge.pose import Pose

TYPED = "typed"  # the split, and the episode, that a typed instruction becomes
_STEPS_VERSION = 1  # of the lines of steps.jsonl


class Decision(NamedTuple):
    step: int
    action: str
    chance: float  # that the policy gave it
    pose: Pose  # as the simulator measured it

    def __str__(self) -> str:
        x, y, z, yaw = self.pose
        where = f"north {x:7.1f}  east {y:7.1f}  up {0 - z:5.1f}  yaw {np.degrees(yaw):4.0f}"
        return f"{self.step:3}  {where}  {self.action} ({self.chance:.0%})"


def fly_episode(
    drone: LiveDrone, agent: Agent, options: AerialOptions, episode_id: str, out: Path, show: Callable[[Decision], None]
) -> Trajectory:
    """Fly one episode of the options' split, from its own start."""
    dataset = AerialDataset(options.data, options.split)
    flight = dataset.flight(dataset.find(episode_id))
    world = AerialWorld(replace(options, scenes=(flight.scene,)), simulator=drone)
    out.mkdir(parents=True, exist_ok=True)
    with drone.controlled(flight.start):
        return _recorded(world, drone, agent, world.find(episode_id), out, show)


def fly_instruction(
    drone: LiveDrone, agent: Agent, options: AerialOptions, text: str, out: Path, show: Callable[[Decision], None]
) -> Trajectory:
    """Fly from where the vehicle is. The instruction becomes a split of one episode, with no goal."""
    if not text.strip():
        raise InputError("The instruction is empty. Say where to fly.")
    with drone.controlled(None) as start:
        episode = {
            "episode_id": TYPED,
            "scene_id": drone.settings.gela_scene or 0,
            "instruction": {"instruction_text": text},
            "start_position": start.position,
            "start_rotation": start.rotation_wxyz,
        }
        write_json(out / f"{TYPED}.json", {"episodes": [episode]}, indent=2)
        return _recorded(
            AerialWorld(replace(options, data=out, split=TYPED), simulator=drone), drone, agent, 0, out, show
        )


def _recorded(
    world: AerialWorld, drone: LiveDrone, agent: Agent, episode: int, out: Path, show: Callable[[Decision], None]
) -> Trajectory:
    """A flight that is cut short leaves the same files as a whole one."""
    poses: list[Pose] = []
    reference, text = world.dataset.flight(episode).reference, world.dataset.texts[episode]
    with (out / "steps.jsonl").open("wb", buffering=0) as steps, recording(out / "flight.mp4") as film:

        def watch(step: Step) -> None:
            assert step.logits is not None
            if world.faults:  # there is no frame, and no action will be taken
                return
            action = step.actions.item()
            decision = Decision(len(poses), NAMES[action], softmax(step.logits[0])[action].item(), drone.pose)
            with uninterrupted():
                poses.append(drone.pose)
                steps.write(msgspec.json.encode({"version": _STEPS_VERSION} | decision._asdict()) + b"\n")
                route = panels.map_panel(np.array(poses)[:, 1::-1], reference[:, 1::-1], drone.pose.yaw, LEAST_MAP_M)
                seen = panels.frame_panel(step.observation["rgb"][0]), panels.depth_panel(step.observation["depth"][0])
                film(panels.captioned([*seen, route], " ".join(str(decision).split()), text))
            show(decision)

        name = world.episode_ids[episode]

        def save(route: list[Any], ending: Ending, metrics: dict[str, float]) -> None:
            write_json(out / "flight.json", {name: flight_record(world.dataset, name, route, ending, metrics)})

        try:
            (flown,) = rollout(world, agent, [episode], Behaviour(greedy=True, keep_observations=False), watch)
        except BaseException:
            if poses:
                save(world.route(0)[: len(poses)], Ending.FAULT, {})
            raise
        save(flown.route, flown.ending, flown.metrics)
        return flown
