"""`gela score FILE --task T --split S`."""

from pathlib import Path

import tyro

from gela_cli.output import describe_split, print_scores
from gela_envs.indoor.annotations import Supervision, Task
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.results import score_results
from gela_envs.scores import mean_scores


def command(
    file: Path,
    /,
    task: Task,
    split: str,
    data: Path | None = None,
    partial: bool = False,
    json: bool = False,
    supervision: Supervision | None = None,
) -> None:
    """Score anyone's result file.

    Args:
        file: Trajectories in the leaderboard's format, or as DUET and NavGPT write them.
        task: The task.
        split: The split that the file is for.
        data: The folder that holds R2R/ and CVDN/. Without it, the built-in houses.
        partial: Score the episodes that the file has, even if it lacks some.
        json: Print one JSON object, with rates as fractions.
        supervision: CVDN's reference path, which SR and SPL are judged by. By default, trusted.
    """
    scores = list(score_results(file, Dataset(task, data, split, supervision), partial).values())
    print_scores(file.name, describe_split(task, split, data), len(scores), mean_scores(scores), json)


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela score")
