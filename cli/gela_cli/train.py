"""`gela train PRESET --out RUN`."""

import argparse
import shlex
import sys
from dataclasses import dataclass
from typing import Annotated

import tyro

from gela_core import InputError
from gela_training import TrainConfig, preset, train
from gela_training.config.presets import PRESETS
from gela_training.runs.run import Run


@dataclass(frozen=True)
class Arguments:
    """Train a policy. Any field of the preset can be overridden."""

    out: str  # the run's folder or URI (s3://, gs://), which must be new unless it is resumed
    config: Annotated[TrainConfig, tyro.conf.arg(name="")]
    resume: bool = False  # continue the run in --out, from its own config and any flags given here
    stop_after: int | None = None  # pause once the run has made this many updates


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_help())
        return
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"Name a preset first: {', '.join(PRESETS)}.")
    name, *flags = arguments
    defaults = Arguments(tyro.MISSING, _base_config(name, flags))
    chosen = tyro.cli(Arguments, args=flags, default=defaults, prog=f"gela train {name}")
    try:
        print(train(chosen.config, chosen.out, chosen.resume, chosen.stop_after))
    except KeyboardInterrupt:
        if Run(chosen.out).config.exists():
            again = shlex.join(["gela", "train", name, "--out", str(chosen.out), "--resume"])
            print(f"To continue: {again}", file=sys.stderr)
        raise


def _base_config(name: str, flags: list[str]) -> TrainConfig:
    """What the flags override: the preset, or on resume the run's own config."""
    parser = argparse.ArgumentParser(f"gela train {name}", add_help=False, allow_abbrev=False)
    parser.add_argument("--out")
    parser.add_argument("--resume", action="store_true")
    known, config = parser.parse_known_args(flags)[0], preset(name)
    if not (known.resume and known.out):
        return config
    return Run(known.out).read_config()


def _help() -> str:
    presets = "\n".join(f"  {name:<20}{(recipe.__doc__ or '').splitlines()[0]}" for name, recipe in PRESETS.items())
    return (
        "usage: gela train PRESET --out RUN [--data D] [--features F] [--envs 8] [--agents 2] [--resume] ...\n\n"
        f"{presets}\n\n`gela train PRESET --help` lists every setting."
    )
