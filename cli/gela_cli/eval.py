"""`gela eval POLICY --task T --split S`."""

from pathlib import Path

import tyro

from gela_cli.output import describe_split, print_scores
from gela_envs.files import require_writable
from gela_envs.indoor.annotations import Supervision, Task
from gela_envs.indoor.options import Teacher
from gela_envs.indoor.results import write_results
from gela_training import evaluate


def command(
    policy: str,
    /,
    task: Task,
    split: str,
    data: Path | None = None,
    features: str | None = None,
    out: Path | None = None,
    json: bool = False,
    tokenizer: str | None = None,
    supervision: Supervision | None = None,
    teacher: Teacher = "reference",
    max_steps: int | None = None,
    shuffle_instructions: bool = False,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Run a policy over a split, each episode exactly once.

    Args:
        policy: A run, a checkpoint, or a baseline: random, stop or teacher.
        task: The task.
        split: Such as val_seen, val_unseen or test.
        data: The folder that holds R2R/ and CVDN/. Without it, the built-in houses.
        features: An HDF5 or TSV file. Baselines need none.
        out: Write the trajectories here, in the leaderboard's format.
        json: Print one JSON object, with rates as fractions.
        tokenizer: A model's name or a vocab.txt, for a checkpoint that carries no vocabulary.
        supervision: CVDN's reference path, which SR and SPL are judged by. By default, trusted.
        teacher: What the teacher baseline follows.
        max_steps: Decisions per episode. By default, 15 in R2R and 30 in CVDN.
        shuffle_instructions: Give each episode another's instruction, to see how much the words matter.
        envs: Ray actors; 0 runs in this process.
        agents: Episodes that each runs at once. By default, 2 on Ray and 64 without.
        device: auto, cpu, cuda or cuda:N.
        seed: For the random baseline.
    """
    if out:
        require_writable(out)
    result = evaluate(
        policy,
        task,
        split,
        envs=envs,
        agents=agents,
        device=device,
        seed=seed,
        data=data,
        features=features,
        tokenizer=tokenizer,
        supervision=supervision,
        teacher=teacher,
        max_steps=max_steps,
        shuffle_instructions=shuffle_instructions,
    )
    if out:
        write_results(out, task, result.trajectories)
    print_scores(policy, describe_split(task, split, data), len(result.trajectories), result.metrics, json)


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela eval")
