"""`gela doctor`."""

from functools import partial
from json import dumps
from typing import Annotated, Any, Literal

import tyro

from gela_cli.checks import rehearsal, stages
from gela_cli.checks.setup import Setup, guarded
from gela_core import InputError

_QUICK = (stages.data, stages.features, stages.device, stages.ray, stages.simulator, stages.policy)
# The ten-minute checks, each with its share of the time.
_LONG = {
    rehearsal.scenes: 0.4,
    rehearsal.neighbours: 0.0,
    rehearsal.frames: 0.05,
    rehearsal.dagger: 0.1,
    rehearsal.recipe: 0.15,
    rehearsal.checkpoint: 0.25,
}
Check: Any = Literal[tuple(each.__name__ for each in (*_QUICK, *_LONG))]


def command(
    setup: Annotated[Setup, tyro.conf.arg(name="")],
    ten_minutes: bool = False,
    minutes: float = 10.0,
    only: tuple[Check, ...] = (),
    json: bool = False,
) -> int:
    """Check a set-up stage by stage. Each failure names its fix, and the exit code is 0 if there is none.

    Args:
        ten_minutes: Also fly in every scene, time frames, try each stage, project a round, and score --checkpoint.
        minutes: For all that. Each scene gets a few flights however short this is.
        only: Make just these checks. One that has to be skipped then counts as failed.
        json: Print a JSON object for each finding.
    """
    if not 0 <= minutes <= 1440:
        raise InputError(f"--minutes must be between 0 and 1440, not {minutes}.")
    checks = {each.__name__: partial(each, setup) for each in _QUICK}
    if ten_minutes or only:
        checks |= {each.__name__: partial(each, setup, 60 * minutes * share) for each, share in _LONG.items()}
    failed = False
    for name in (name for name in checks if name in only or not only):
        for state, text, figures in guarded(checks[name]()):
            if state == "failed" or (state == "skipped" and only):
                failed = True
            record = {"check": name, "state": state, "text": text} | (figures or {})
            print(dumps(record) if json else f"{state:<8}{name:<11}{text}", flush=True)
    return int(failed)
