"""`gela eval RUN --split S`."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from gela_agent.devices import Precision
from gela_cli import flags
from gela_cli.output import print_scores
from gela_cli.scoring import eval_chat
from gela_cli.scoring.results import finish, journal_beside
from gela_core import InputError
from gela_envs import Task, find_task
from gela_training import evaluate
from gela_training.evaluation.own_world import options_for
from gela_training.experiments.sources import marked


def command(
    policy: str,
    /,
    split: str,
    options: Any,
    task: str | None = None,
    out: Path | None = None,
    json: bool = False,
    analysis: bool = False,
    labels: str | None = None,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
    sample: bool = False,
    keys: Path | None = None,
    precision: Precision = "float32",
    depth_weights: str | None = None,
    colour_model: str | None = None,
    video: Path | None = None,
    video_episodes: int = 8,
    other_inputs: bool = False,
) -> None:
    """Run a policy over a split, each episode exactly once. If it is interrupted, the same command goes on.

    Args:
        policy: A run, a checkpoint, the tcp://HOST:PORT of `gela serve`, or a baseline: random, stop, teacher,
            and in the air action-sampling (AerialVLN's shares), action-sampling-s (AerialVLN-S's) or
            action-sampling-counted (the train split's). For a language model, see `gela eval chat:MODEL --help`.
        split: Such as val_seen, val_unseen or test; val_unseen@200 is a fixed sample of 200.
        task: r2r, cvdn, reverie, r4r, rxr, aerial or my.module:NAME. By default a run's own. Either way a run
            keeps its own data, features and options, unless flags override them.
        out: Write the trajectories here, in the task's result format.
        json: Print one JSON object, with rates as fractions.
        analysis: Add GELA's accuracy on single steps (SAP), and its Effective Attention from phrases to their
            landmarks (e2l) and back (l2e).
        labels: For Effective Attention: a folder of {split}_gel.jsonl, "captions", "views" or "objects" to make
            labels, or "none". By default, the data's own.
        envs: Ray actors; 0 runs in this process.
        agents: Episodes that each runs at once. By default 2, or 64 with neither Ray nor a simulator.
        device: auto, cpu, cuda or cuda:N.
        seed: For sampled actions, and for pushed starts.
        sample: Draw each action by the policy's probabilities, instead of taking its best. Baselines always do.
        keys: The client.key that `gela keys` made, for a policy server that has keys.
        precision: Without --envs: bfloat16 speeds up a large model where the device has it, and changes a few actions.
        depth_weights: Where a drone's DD-PPO file is now, if it has moved.
        colour_model: And its ResNet.
        video: Write the first episodes here as an MP4: colour, depth, map and instruction; indoors, the graph.
        video_episodes: How many.
        other_inputs: Run it even on features or encoders that it was not trained with. The output then says so.
    """
    asked = options_for(policy, task, flags.given(options) | {"split": split})
    result = evaluate(
        policy,
        task,
        split,
        sample=sample,
        journal=journal_beside(out, video, video_episodes, asked),
        other_inputs=other_inputs,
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
    name, more = policy, {}
    if result.other_inputs:
        name, more = marked(policy, result.other_inputs), {"other_inputs": result.other_inputs}
    print_scores(name, result.world.options, len(result.trajectories), result.metrics, json, result.not_flown, more)
    finish(result, video, video_episodes)


def main(arguments: list[str]) -> None:
    named = (word for before, word in pairwise(["", *arguments]) if before not in ("--out", "--video", "--task"))
    chats = any(word.startswith(eval_chat.PREFIX) and not Path(word).exists() for word in named)
    if chats:
        eval_chat.main(arguments)
        return
    try:
        _main(arguments)
    except KeyboardInterrupt:
        print("The finished episodes are saved. The same command goes on from there.", file=sys.stderr)
        raise


def _main(arguments: list[str]) -> None:
    task = flags.early_flags(arguments, "gela eval", task={}).task
    policy = arguments[0] if arguments and not arguments[0].startswith("-") else None
    usual = find_task(task).options() if task else None
    if policy and (task or Path(policy).expanduser().exists() or not _asks_help(arguments)):
        usual = options_for(policy, task, {})
    elif arguments and not (task or _asks_help(arguments)):
        raise InputError("Name the run first, or give --task.")
    flags.run_for_task(command, arguments, "gela eval", _offered, usual)


def _offered(task: Task) -> set[str]:
    return {*task.Options.names()} - flags.NOT_OFFERED


def _asks_help(arguments: list[str]) -> bool:
    return bool({"-h", "--help"} & {*arguments})
