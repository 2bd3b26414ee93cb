"""`gela fly POLICY --instruction TEXT`."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from json import dumps
from pathlib import Path

from gela_cli.output import print_table
from gela_core import InputError, SimulatorFault
from gela_core.files import require_writable
from gela_core.settings import without_none
from gela_envs import Agent, Ending, Trajectory, served_settings
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.aerial.exported import ExportedPolicy, is_exported
from gela_envs.aerial.live.flight import MULTIROTOR_LIMITS, FlightLimits, LiveFlight
from gela_envs.aerial.task import find_aerial_task
from gela_envs.aerial.world.options import AerialOptions
from gela_sim_bridge.live.drone import LiveDrone
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.policy.protocol import Description


def command(
    policy: str,
    /,
    instruction: str | None = None,
    episode: str | None = None,
    simulator: str = "airsim://127.0.0.1:41451",
    out: Path | None = None,
    data: Path | None = None,
    split: str = "val_unseen",
    keys: Path | None = None,
    vehicle: str | None = None,
    camera: str | None = None,
    speed_m_s: float = 3.0,
    max_steps: int = STEP_LIMIT,
    collisions: bool = True,
    depth_vis_scenes: tuple[int, ...] = AerialOptions.depth_vis_scenes,
    policy_deadline_s: float = 15.0,
    call_deadline_s: float = 60.0,
    device: str = "auto",
    json: bool = False,
    limits: bool = True,
    max_height_m: float | None = None,
    max_distance_m: float | None = None,
    max_time_s: float | None = None,
    clearance_m: float | None = None,
    task: str = "aerial",
) -> None:
    """Fly a policy in a running simulator. However the flight ends, the drone holds its place or has landed.

    Args:
        policy: A run or a checkpoint. With no PyTorch: the tcp://HOST:PORT of `gela serve`, or `gela export`'s file.
        instruction: Where to fly, from where the vehicle is. A multirotor takes off first.
        episode: The id of an episode, whose start the vehicle is put at. With --instruction, it has those words.
        simulator: A running AirSim, Colosseum, Cosys-AirSim or `gela sim`.
        out: A new folder for flight.json, steps.jsonl and flight.mp4. By default, one in runs/.
        data: The folder of the episode's split. By default, the built-in cities'.
        split: The split that has the episode.
        keys: The client.key that `gela keys` made, if the policy server has keys.
        vehicle: Its name in the simulator's settings. By default, the first.
        camera: By default front_0, or else the first that looks ahead.
        speed_m_s: A multirotor's top speed. It descends at 0.7 at most.
        max_steps: End the flight after so many steps.
        collisions: End a camera's flight by the benchmark's depth rule. A multirotor's ends at any real contact.
        depth_vis_scenes: The scenes whose depth is read from DepthVis pictures, as the policy was trained.
        policy_deadline_s: How long to wait for each of the policy server's answers.
        call_deadline_s: How long to wait for each of the simulator's answers.
        device: For a run or a checkpoint: auto, cpu, cuda or cuda:N.
        json: Print the outcome as one JSON object.
        limits: Give a multirotor the default of each of the next four limits. One that is given holds in any mode.
        max_height_m: End the flight rather than climb so far above its start. For a multirotor, 120.
        max_distance_m: End it rather than go so far from its start. For a multirotor, 500.
        max_time_s: End it rather than fly for longer. For a multirotor, 900.
        clearance_m: Look along each move, and end it rather than come so near an obstacle. For a multirotor, 1.
        task: That of the episode: aerial or map2seq.
    """
    if instruction is None and episode is None:
        raise InputError("Give either --instruction or --episode, or both.")
    if instruction is not None and not instruction.strip():
        raise InputError("The instruction is empty. Say where to fly.")
    chosen_task = find_aerial_task(task)
    given_limits = {"max_height_m": max_height_m, "max_distance_m": max_distance_m}
    given_limits |= {"max_time_s": max_time_s, "clearance_m": clearance_m}
    folder = (out or Path("runs") / time.strftime("flight-%Y%m%d-%H%M%S")).expanduser()
    require_writable(folder / "flight.json")
    if any(folder.glob("*")):
        raise InputError(f"{folder} already exists. Choose another --out.")
    with _agent(policy, keys, policy_deadline_s, device) as (agent, description):
        options = chosen_task.options(
            **served_settings(description, chosen_task),
            data=data,
            split=split,
            simulator=simulator,
            max_steps=max_steps,
            collisions=collisions,
            depth_vis_scenes=depth_vis_scenes,
            call_deadline_s=call_deadline_s,
        )
        with closing(LiveDrone(simulator, options, vehicle, camera, speed_m_s)) as drone:
            usual_limits = MULTIROTOR_LIMITS if limits and drone.multirotor else FlightLimits()
            bounds = replace(usual_limits, **without_none(given_limits))
            print(f"Flying {drone}. Recording in {folder}", file=sys.stderr)
            flight = LiveFlight(drone, agent, options, folder, partial(print, file=sys.stderr, flush=True), bounds)
            flown = flight.from_here(instruction or "") if episode is None else flight.of_episode(episode, instruction)
    if flown.ending != Ending.FAULT:
        _print_outcome(flown, folder, json)
    if flown.fault:  # a multirotor's collision, too
        raise SimulatorFault(flown.fault)


def _print_outcome(flown: Trajectory, folder: Path, json: bool) -> None:
    ending = flown.ending.name.lower()
    steps = len(flown.route) - 1
    if json:
        print(dumps(flown.metrics | {"ending": ending, "steps": steps, "out": str(folder)}))
        return
    outcome = f"{ending.replace('_', ' ').capitalize()} after {steps} steps. The flight is in {folder}"
    if flown.metrics:
        print_table(outcome, {flown.episode_id: flown.metrics})
    else:
        print(outcome)


@contextmanager
def _agent(policy: str, keys: Path | None, deadline_s: float, device: str) -> Iterator[tuple[Agent, Description]]:
    if policy.startswith("tcp://"):
        with PolicyClient(policy, keys, deadline_s) as client:
            yield client, client.description
    elif is_exported(policy):
        exported = ExportedPolicy(policy)
        yield exported, exported.description
    else:
        from gela_agent.serving.offer import Offer
        from gela_training.runs.checkpoints import open_policy

        loaded = open_policy(policy, device)
        yield loaded, Offer(loaded).description()
