"""What both forms of `gela eval` do before and after the episodes."""

from pathlib import Path

from gela_core import InputError, SimulatorFault
from gela_core.cache import cache_root
from gela_core.files import require_writable
from gela_training import Evaluation


def journal_beside(out: Path | None, video: Path | None, video_episodes: int) -> Path:
    """Where finished episodes wait. It also refuses outputs that could not be written."""
    for path in filter(None, (out, video)):
        require_writable(path)
    if video_episodes < 1:
        raise InputError(f"--video-episodes must be at least 1, not {video_episodes}.")
    return out.with_name(f"{out.name[:200]}.unfinished") if out else cache_root() / "unfinished"


def finish(result: Evaluation, video: Path | None, video_episodes: int) -> None:
    if video:
        result.film(video, video_episodes)
    if result.not_flown:
        raise SimulatorFault(
            "Not every episode could be flown. Mend the simulator; the same command then flies the rest."
        )
    result.discard_journal()
