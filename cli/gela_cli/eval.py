"""`gela eval POLICY --task T --split S`."""

from pathlib import Path
from typing import Any

from gela_agent.devices import Precision
from gela_cli import flags
from gela_cli.output import print_scores
from gela_core import InputError
from gela_core.files import require_writable
from gela_training import evaluate


def command(
    policy: str,
    /,
    task: str,
    split: str,
    options: Any,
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
    depth_weights: str | None = None,
    colour_model: str | None = None,
    video: Path | None = None,
    video_episodes: int = 8,
) -> None:
    """Run a policy over a split, each episode exactly once.

    Args:
        policy: A run, a checkpoint, the tcp://HOST:PORT of `gela serve`, or a baseline: random, stop, teacher,
            and in the air action-sampling (AerialVLN's shares), action-sampling-s (AerialVLN-S's) or
            action-sampling-counted (the train split's).
        task: r2r, cvdn, reverie, r4r, rxr, aerial or my.module:NAME. With it, --help shows only its own options.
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
        depth_weights: Where a drone's DD-PPO file is now, if it has moved.
        colour_model: And its ResNet.
        video: Write the first episodes here as an MP4: colour, depth, map and instruction; indoors, the graph.
        video_episodes: How many.
    """
    for path in filter(None, (out, video)):
        require_writable(path)
    if video_episodes < 1:
        raise InputError(f"--video-episodes must be at least 1, not {video_episodes}.")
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
        depth_weights=depth_weights,
        colour_model=colour_model,
        **flags.given(options),
    )
    if out:
        result.write(out)
    if video:
        result.film(video, video_episodes)
    print_scores(policy, result.world.options, len(result.trajectories), result.metrics, json, result.not_flown)


def main(arguments: list[str]) -> None:
    flags.run_for_task(command, arguments, "gela eval", lambda task: {*task.Options.names()} - flags.NOT_OFFERED)
