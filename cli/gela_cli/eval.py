"""`gela eval POLICY --task T --split S`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from gela_agent.devices import Precision
from gela_cli.output import describe_split, print_scores
from gela_core import InputError
from gela_core.files import require_writable
from gela_envs.aerial.options import Success
from gela_envs.indoor.annotations import Supervision
from gela_envs.tasks import Task
from gela_training import evaluate


@dataclass(frozen=True)
class Environment:
    """What is left out keeps the environment's default."""

    data: Path | None = None  # the folder that holds R2R/ and CVDN/, or AerialVLN's splits; else the built-in world
    tokenizer: str | None = None  # a model's name or a vocab.txt, for a checkpoint that carries no vocabulary
    teacher: Literal["reference", "goal", "lag", "recorded"] | None = None  # what the teacher baseline follows
    max_steps: int | None = None  # by default 15 in R2R, 30 in CVDN and 500 in the air
    features: str | None = None  # indoors: an HDF5 or TSV file; baselines need none
    supervision: Supervision | None = None  # CVDN's reference path, which SR and SPL are judged by; by default trusted
    shuffle_instructions: bool = False  # indoors: give each episode another's words, to see how much they matter
    simulator: str | None = None  # in the air, as are all below: embedded, airsim://HOST:PORT, unreal://FOLDER or none
    scenes: tuple[int, ...] | None = None  # fly only these
    collisions: bool = True  # end a flight by the benchmark's depth rule
    success: Success | None = None  # by default, success needs STOP
    blank_pixels: bool = False  # show the policy zeros, to see how much sight matters
    start_push_m: float | None = None  # start up to this far off the route, at any yaw
    plan_round_obstacles: bool = False  # give the teacher the scene's occupancy grid
    rgb_size: int | None = None  # for baselines; a policy knows its own sizes
    depth_size: int | None = None
    depth_vis_scenes: tuple[int, ...] | None = None  # whose depth is read from DepthVis; by default 1 and 7
    depth_weights: str | None = None  # where the policy's DD-PPO file is now, if it has moved
    colour_model: str | None = None  # and its ResNet
    gpus: tuple[int, ...] | None = None  # Vulkan's adapter numbers, for Unreal
    client: Literal["own", "official"] | None = None  # for AirSim
    call_deadline_s: float | None = None
    start_deadline_s: float | None = None
    max_restarts: int | None = None  # of the simulator, within one episode


def command(
    policy: str,
    /,
    task: Task,
    split: str,
    environment: Annotated[Environment, tyro.conf.arg(name="")],
    out: Path | None = None,
    json: bool = False,
    analysis: bool = False,
    labels: str | None = None,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
    keys: Path | None = None,
    precision: Precision = "float32",
    video: Path | None = None,
    video_episodes: int = 8,
) -> None:
    """Run a policy over a split, each episode exactly once.

    Args:
        policy: A run, a checkpoint, the tcp://HOST:PORT of `gela serve`, or a baseline: random, stop, teacher,
            and in the air action-sampling (AerialVLN's shares), action-sampling-s (AerialVLN-S's) or
            action-sampling-counted (the train split's).
        task: The task.
        split: Such as val_seen, val_unseen or test.
        out: Write the trajectories here, in the task's result format.
        json: Print one JSON object, with rates as fractions.
        analysis: Add GELA's accuracy on single steps (SAP), and its Effective Attention from phrases to their
            landmarks (e2l) and back (l2e).
        labels: For Effective Attention: a folder of {split}_gel.jsonl, "captions" or "objects" to make labels, or
            "none". By default, the data's own.
        envs: Ray actors; 0 runs in this process.
        agents: Episodes that each runs at once. By default 2, or 64 with neither Ray nor a simulator.
        device: auto, cpu, cuda or cuda:N.
        seed: For baselines that sample, and for pushed starts.
        keys: The client.key that `gela keys` made, for a policy server that has keys.
        precision: Without --envs: bfloat16 speeds up a large model where the device has it, and changes a few actions.
        video: Write the first episodes here as an MP4: colour, depth, map and instruction; indoors, the graph.
        video_episodes: How many.
    """
    for path in filter(None, (out, video)):
        require_writable(path)
    if video_episodes < 1:
        raise InputError(f"--video-episodes must be at least 1, not {video_episodes}.")
    given = {name: value for name, value in asdict(environment).items() if value != getattr(Environment, name)}
    result = evaluate(
        policy,
        task,
        split,
        envs=envs,
        agents=agents,
        device=device,
        seed=seed,
        analysis=analysis or labels is not None,
        labels=labels,
        keys=keys,
        precision=precision,
        **given,
    )
    if out:
        result.write(out)
    if video:
        result.film(video, video_episodes)
    where = describe_split(task, split, environment.data)
    print_scores(policy, where, len(result.trajectories), result.metrics, json, result.not_flown)


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela eval")
