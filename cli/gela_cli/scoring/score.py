"""`gela score FILE --task T --split S`."""

from pathlib import Path
from typing import Any

from gela_cli import flags
from gela_cli.output import print_scores
from gela_envs import Task, find_task
from gela_envs.scoring.results import not_flown
from gela_envs.scoring.scores import mean_scores

_WITHOUT_GOALS = {"tl", "steps"}  # all that can be measured then


def command(file: Path, /, task: str, split: str, options: Any, partial: bool = False, json: bool = False) -> None:
    """Score anyone's result file, or check one for a split that has no goals.

    Args:
        file: Trajectories in the task's leaderboard format, or DUET's or NavGPT's; in the air, AerialVLN's records.
        task: r2r, cvdn, reverie, r4r, rxr, aerial, map2seq or my.module:NAME.
        split: The split that the file is for, or a sample of it such as val_unseen@200.
        partial: Score the episodes that the file has, even if it lacks some.
        json: Print one JSON object, with rates as fractions.
    """
    chosen = find_task(task).options(**flags.given(options), split=split)
    attempts = chosen.task.score_file(file, chosen, partial)
    scores = mean_scores([attempt.metrics for attempt in attempts])
    print_scores(file.name, chosen, len(attempts), scores, json, not_flown(attempts))
    if not (json or scores.keys() - _WITHOUT_GOALS):
        what = "part of a submission" if partial else "submission"
        print(f"{file.name} is a valid {what}. The split has no goals to score it by.")


def main(arguments: list[str]) -> None:
    flags.run_for_task(command, arguments, "gela score", _offered)


def _offered(task: Task) -> list[str]:
    return [*(task.Options.SCORING or task.Options.names()), *flags.SUBSETS]
