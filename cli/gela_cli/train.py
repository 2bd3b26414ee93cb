"""`gela train PRESET --out RUN`."""

import re
import shlex
import sys
from dataclasses import dataclass, fields, make_dataclass
from typing import Annotated, Any

import tyro

from gela_cli import flags
from gela_core import InputError
from gela_core.settings import needed_option
from gela_envs import Task, find_task
from gela_training import StageConfig, TrainConfig, preset, train
from gela_training.config.presets import PRESETS
from gela_training.config.train import OPTION_FIELDS, listed_stages
from gela_training.engine.run_splits import SET_BY_TRAINER
from gela_training.runs.run import Run
from gela_training.stages.stage import STAGES

# These are a policy's, and a user's own may read any of them. Where GELA would not, they are only left out of --help.
_POLICY_GROUPS = ("model", "recurrent")
# The task's options give the flags for all but the last, which pre-training refuses.
_NOT_FLAGS = (*OPTION_FIELDS, "flight", "options", "pretrain.objectives")


@dataclass(frozen=True)
class Arguments:
    """Train a policy. Any field of the preset can be overridden."""

    out: str  # the run's folder or URI (s3://, gs://), which must be new unless it is resumed
    resume: bool = False  # continue the run in --out, from its own config and any flags given here
    stop_after: int | None = None  # pause once the run has made this many updates


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_help())
        return
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"Name a preset first: {', '.join(PRESETS)}.")
    name, *words = (re.sub(r"^--lanes(?==|$)", "--replay-threads", word) for word in arguments)  # its released name
    early = flags.early_flags(
        words, prog := f"gela train {name}", out={}, resume={"action": "store_true"}, task={}, stages={"nargs": "*"}
    )
    base = preset(name)
    if early.resume and early.out:
        base = Run(early.out).read_config()
    if early.task:
        base = base.for_task(early.task)
    chosen, config = _parsed(base, _stages(base, early.stages), words, prog)
    try:
        print(train(config, chosen.out, chosen.resume, chosen.stop_after))
    except KeyboardInterrupt:
        if Run(chosen.out).config.exists():
            again = shlex.join(["gela", "train", name, "--out", str(chosen.out), "--resume"])
            print(f"To continue: {again}", file=sys.stderr)
        raise


def _stages(base: TrainConfig, names: list[str] | None) -> dict[str, str | StageConfig]:
    """Those of --stages, or else the config's. One of a user's that the config has already keeps its settings."""
    known, asked = listed_stages(base.stages), listed_stages(base.stages if names is None else names)
    return {
        name: known[name] if not isinstance(stage, str) and type(known.get(name)) is type(stage) else stage
        for name, stage in asked.items()
    }


def _parsed(
    base: TrainConfig, listed: dict[str, str | StageConfig], words: list[str], prog: str
) -> tuple[Arguments, TrainConfig]:
    task = find_task(base.task)
    own_stages = {name: stage for name, stage in listed.items() if not isinstance(stage, str)}
    unused = _unused_by(task, own_stages)
    refused = {name for name in unused if name.partition(".")[0] not in _POLICY_GROUPS}
    flags.refuse_other_tasks_flags(words, task, refused)
    hidden = {*_NOT_FLAGS, *(unused if {"-h", "--help"} & {*words} else refused)}

    config_flags = flags.as_flags(
        base,
        lambda name, _: name not in hidden and name not in own_stages,
        {"lanes": Annotated[int, tyro.conf.arg(name="replay_threads")]},
        defaults={"stages": tuple(map(_stage_name, listed.values()))},
    )
    stage_flags = {
        name: flags.as_flags(stage, lambda name, _: name not in hidden, prefix=f"{name}.")
        for name, stage in own_stages.items()
    }
    option_flags, flight_flags = _option_flags(base, task)
    command = _command({"options": option_flags, "config": config_flags}, {"flight": flight_flags, **stage_flags})
    chosen: Any = tyro.cli(command, args=words, prog=prog)

    stages = listed | {name: flags.overridden(stage, getattr(chosen, name)) for name, stage in own_stages.items()}
    config = flags.overridden(base, chosen.config, stages=tuple(stages.values()))
    return chosen, config.with_settings(**flags.given(chosen.options), **flags.given(chosen.flight))


def _option_flags(base: TrainConfig, task: Task) -> tuple[type, type]:
    """For the task's options: those that stand alone, and those under `--flight.`."""
    names, options = {*task.Options.names()} - {*SET_BY_TRAINER}, task.options(**base.settings)
    taken = {each.name for each in (*fields(TrainConfig), *fields(Arguments))} - {*OPTION_FIELDS}
    flags.require_free(task, names, taken)
    return flags.option_flags(options, names - base.flight_options), flags.option_flags(options, base.flight_options)


def _command(plain: dict[str, type], prefixed: dict[str, type]) -> type:
    """`Arguments` with more groups of flags. Those of a `prefixed` group begin with its name."""
    groups = [
        (name, flags.unprefixed(kind) if name in plain else kind, flags.with_default(kind()))
        for name, kind in (plain | prefixed).items()
    ]
    namespace = {"__module__": __name__, "__doc__": Arguments.__doc__}
    return make_dataclass(Arguments.__name__, groups, bases=(Arguments,), namespace=namespace, frozen=True)


def _unused_by(task: Task, own_stages: dict[str, StageConfig]) -> set[str]:
    """The dotted names of the settings that need an option which the task lacks."""
    kinds = {"": TrainConfig} | {f"{name}.": type(stage) for name, stage in own_stages.items()}
    return {
        name
        for prefix, kind in kinds.items()
        for name, setting, _ in flags.dotted_fields(kind, prefix)
        if (option := needed_option(setting)) and not task.has(option)
    }


def _stage_name(stage: Any) -> str:
    return stage if isinstance(stage, str) else STAGES.name_of(type(stage))


def _help() -> str:
    presets = "\n".join(f"  {name:<20}{(recipe.__doc__ or '').splitlines()[0]}" for name, recipe in PRESETS.items())
    return (
        "usage: gela train PRESET --out RUN [--data D] [--features F] [--envs 8] [--agents 2] [--resume] ...\n\n"
        f"{presets}\n\n`gela train PRESET --help` lists every setting of its task."
    )
