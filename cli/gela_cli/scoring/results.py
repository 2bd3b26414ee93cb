"""What both forms of `gela eval` do before and after the episodes."""

from pathlib import Path

from gela_core import InputError, SimulatorFault
from gela_core.files import data_root
from gela_core.outputs import VIDEO, require_replaceable
from gela_envs import WorldOptions
from gela_training import Evaluation
from gela_training.evaluation.evaluate import require_results_replaceable


def journal_beside(out: Path | None, video: Path | None, video_episodes: int, options: WorldOptions) -> Path:
    """Returns where finished episodes wait. It also refuses outputs that must not or could not be written."""
    if out:
        require_results_replaceable(out, options)
    if video:
        require_replaceable(video, VIDEO)
    if out and video and out.resolve() == video.resolve():
        raise InputError(f"The video would replace the results in {out}. Give --video another name.")
    if video_episodes < 1:
        raise InputError(f"--video-episodes must be at least 1, not {video_episodes}.")
    return out.with_name(f"{out.name[:200]}.unfinished") if out else data_root() / "unfinished"


def finish(result: Evaluation, video: Path | None, video_episodes: int) -> None:
    if video:
        result.film(video, video_episodes)
    if result.not_flown:
        raise SimulatorFault(
            "Not every episode could be flown. Mend the simulator; the same command then flies the rest."
        )
    result.discard_journal()
