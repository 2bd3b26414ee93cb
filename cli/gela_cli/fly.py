"""`gela fly POLICY --instruction TEXT`."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from json import dumps
from pathlib import Path

import tyro

from gela_cli.output import print_table
from gela_core import InputError, SimulatorFault
from gela_core.files import require_writable
from gela_core.signals import termination_as_interrupt
from gela_envs import Agent
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.aerial.live import fly_episode, fly_instruction
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.task import AERIAL
from gela_envs.served import served_settings
from gela_sim_bridge.airsim.live import LiveDrone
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
) -> None:
    """Fly a policy in a running simulator. On Ctrl-C or a fault, the drone holds its place and control is released.

    Args:
        policy: The tcp://HOST:PORT of `gela serve`, which needs no PyTorch here; or a run or a checkpoint.
        instruction: Where to fly, from where the vehicle is. A multirotor takes off first.
        episode: Or the id of an episode, whose start the vehicle is put at.
        simulator: A running AirSim, Colosseum, Cosys-AirSim or `gela sim`.
        out: A new folder for flight.json, steps.jsonl and flight.mp4. By default, one in runs/.
        data: The folder of the episode's split. By default, the built-in cities'.
        split: That of the episode.
        keys: The client.key that `gela keys` made, if the policy server has keys.
        vehicle: By default, the first.
        camera: By default front_0, or else the first that looks ahead.
        speed_m_s: Of a multirotor.
        max_steps: End the flight after so many.
        collisions: End it by the benchmark's depth rule.
        depth_vis_scenes: Those whose depth is read from DepthVis pictures, as the policy was trained.
        policy_deadline_s: For each of the policy server's answers.
        call_deadline_s: For each of the simulator's. A multirotor has half of it for each move.
        device: For a run or a checkpoint: auto, cpu, cuda or cuda:N.
        json: Print the outcome as one JSON object.
    """
    if (instruction is None) == (episode is None):
        raise InputError("Give either --instruction or --episode.")
    folder = (out or Path("runs") / time.strftime("flight-%Y%m%d-%H%M%S")).expanduser()
    require_writable(folder / "flight.json")
    if any(folder.glob("*")):
        raise InputError(f"{folder} already exists. Choose another --out.")
    with _agent(policy, keys, policy_deadline_s, device) as (agent, description), termination_as_interrupt():
        options = AERIAL.options(
            **served_settings(description, AERIAL),
            data=data,
            split=split,
            simulator=simulator,
            max_steps=max_steps,
            collisions=collisions,
            depth_vis_scenes=depth_vis_scenes,
            call_deadline_s=call_deadline_s,
        )
        with closing(LiveDrone(simulator, options, vehicle, camera, speed_m_s)) as drone:
            print(f"Flying {drone}. Recording in {folder}", file=sys.stderr)
            fly, what = (fly_instruction, instruction or "") if episode is None else (fly_episode, episode)
            flown = fly(drone, agent, options, what, folder, lambda step: print(step, file=sys.stderr, flush=True))
    if flown.fault:
        raise SimulatorFault(flown.fault)
    ending, steps = flown.ending.name.lower(), len(flown.route) - 1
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
    else:
        from gela_agent.serving.offer import Offer
        from gela_training.evaluation.evaluate import open_policy

        loaded = open_policy(policy, device)
        yield loaded, Offer(loaded).description()


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela fly")
