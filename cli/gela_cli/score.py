"""`gela score FILE --task T --split S`."""

from pathlib import Path

import tyro

from gela_cli.output import describe_split, print_scores
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.options import Success
from gela_envs.aerial.results import score_flights
from gela_envs.indoor.annotations import Supervision
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.results import score_results
from gela_envs.scores import mean_scores
from gela_envs.tasks import Task


def command(
    file: Path,
    /,
    task: Task,
    split: str,
    data: Path | None = None,
    partial: bool = False,
    json: bool = False,
    supervision: Supervision | None = None,
    success: Success = "stop",
) -> None:
    """Score anyone's result file.

    Args:
        file: Trajectories in the leaderboard's format, or DUET's or NavGPT's; in the air, AerialVLN's records.
        task: The task.
        split: The split that the file is for.
        data: The folder of R2R/ and CVDN/, or of AerialVLN's splits. By default, built in.
        partial: Score the episodes that the file has, even if it lacks some.
        json: Print one JSON object, with rates as fractions.
        supervision: CVDN's reference path, which SR and SPL are judged by. By default, trusted.
        success: In the air, whether success needs STOP.
    """
    if task == "aerial":
        scores = list(score_flights(file, AerialDataset(data, split), partial, success).values())
    else:
        scores = list(score_results(file, Dataset(task, data, split, supervision), partial).values())
    print_scores(file.name, describe_split(task, split, data), len(scores), mean_scores(scores), json)


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela score")
