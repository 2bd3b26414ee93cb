"""`gela doctor`."""

from collections.abc import Callable, Iterator
from functools import partial
from json import dumps
from typing import Annotated, Literal

import tyro

from gela_cli.checks import frames, rehearsal, stages
from gela_cli.checks.setup import Finding, Setup, guarded
from gela_core import InputError

Check = Literal[
    "data",
    "features",
    "device",
    "ray",
    "simulator",
    "policy",
    "scenes",
    "neighbours",
    "frames",
    "dagger",
    "recipe",
    "checkpoint",
]
_QUICK = (stages.data, stages.features, stages.device, stages.ray, stages.simulator, stages.policy)
# Each with its share of the time.
_LONG = {
    rehearsal.scenes: 0.4,
    rehearsal.neighbours: 0.0,
    frames.frames: 0.05,
    rehearsal.dagger: 0.1,
    rehearsal.recipe: 0.15,
    rehearsal.checkpoint: 0.25,
}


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
    checks: dict[str, Callable[[], Iterator[Finding]]] = {each.__name__: partial(each, setup) for each in _QUICK}
    if ten_minutes or only:
        checks |= {each.__name__: partial(each, setup, 60 * minutes * share) for each, share in _LONG.items()}
    well = True
    for name in (name for name in checks if name in only or not only):
        for state, text, figures in guarded(checks[name]()):
            well &= state == "ok" or (state == "skipped" and not only)
            record = {"check": name, "state": state, "text": text} | (figures or {})
            print(dumps(record) if json else f"{state:<8}{name:<11}{text}", flush=True)
    return 0 if well else 1


def main(arguments: list[str]) -> int:
    return tyro.cli(command, args=arguments, prog="gela doctor")
