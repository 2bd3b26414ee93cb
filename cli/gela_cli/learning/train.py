"""`gela train PRESET --out RUN`."""

import re
import shlex
import sys
from dataclasses import dataclass, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from gela_cli import flags
from gela_core import InputError
from gela_core.settings import needed_option
from gela_envs import Task, find_task
from gela_training import StageConfig, TrainConfig, preset
from gela_training.config.files import SUFFIXES, Syntax, Variant, config_text, read_config_file
from gela_training.config.presets import PRESETS
from gela_training.config.train import OPTION_FIELDS, stage_name, with_stages
from gela_training.engine.launch import launch
from gela_training.engine.run_splits import SET_BY_TRAINER
from gela_training.experiments.likeness import alike_rows
from gela_training.experiments.plan import read_plan
from gela_training.experiments.sources import groups_of, scored_rows
from gela_training.experiments.sweep import sweep
from gela_training.experiments.table import table
from gela_training.runs.run import Run

# These are a policy's, and a user's own may read any of them. Where GELA would not, they are only left out of --help.
_POLICY_GROUPS = ("model", "recurrent")
_RENAMED = {"--lanes": "--replay-threads"}  # from released names
# The task's options give the flags for all but the last, which pre-training refuses.
_NOT_FLAGS = (*OPTION_FIELDS, "flight", "options", "pretrain.objectives")


@dataclass(frozen=True)
class Arguments:
    """Train a policy. Any field of the preset or the config file can be overridden."""

    out: str | None = None  # the run's folder or URI (s3://, gs://), which must be new unless it is resumed
    resume: bool = False  # continue the run in --out, from its own config and any flags given here
    other_inputs: bool = False  # go on with a run or a sweep although its data, pretrained models or your code changed
    stop_after: int | None = None  # pause once the run has made this many updates
    seeds: tuple[int, ...] = ()  # a run with each of these, within --out; the same command goes on with them
    jobs: int | None = None  # runs at once, of seeds or variants; None is as many as there are cores and GPUs for
    print_config: bool = False  # print these settings as a config file, and train nothing
    config_format: Syntax = "toml"  # for --print-config


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_help())
        return
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"Name a preset first, or a config file: {', '.join(PRESETS)}.")
    source, *words = (re.sub(r"^--[\w.-]+", lambda flag: _RENAMED.get(flag[0], flag[0]), word) for word in arguments)
    early = flags.early_flags(
        words, prog := f"gela train {source}", out={}, resume={"action": "store_true"}, task={}, stages={"nargs": "*"}
    )
    name, variants = _begun_from(source, early.out if early.resume else None)
    for place, each in enumerate(variants):
        base = each.config.for_task(early.task) if early.task else each.config
        chosen, config = _parsed(base, with_stages(base, early.stages), words, prog)
        if "--seed" in flags.typed_flags(words) and (chosen.seeds or each.seeds):
            raise InputError("There are `seeds`, so --seed would do nothing. Leave it out, or give --seeds.")
        variants[place] = replace(each, config=config, seeds=chosen.seeds or each.seeds)
    command = shlex.join(["gela", "train", *arguments])
    if chosen.print_config:
        print(config_text(name, variants, chosen.config_format), end="")
    elif not chosen.out:
        raise InputError("Give --out, the folder for the run.")
    elif variants[0].name or variants[0].seeds or variants[0].scoring:
        _train_many(variants, chosen.out, chosen, command)
    else:
        _train_one(variants[0].config, chosen.out, chosen, command, name)


def _begun_from(source: str, resumed: str | None) -> tuple[str, list[Variant]]:
    """A preset's name, and what the flags apply to. On resume, a config file overrides the run's own config."""
    planned = list(read_plan(resumed).values()) if resumed else []
    stored = Run(resumed).read_config() if resumed and not planned else None
    if Path(source).suffix.lower() in SUFFIXES:
        return read_config_file(Path(source), stored)
    usual = preset(source)
    return source, planned or [Variant("", stored or usual)]


def _train_one(config: TrainConfig, out: str, chosen: Arguments, command: str, name: str) -> None:
    try:
        print(launch(config, out, chosen.resume, chosen.stop_after, command, chosen.other_inputs))
    except (KeyboardInterrupt, OSError):
        if Run(out).config.exists():
            print(f"To continue: {shlex.join(['gela', 'train', name, '--out', out, '--resume'])}", file=sys.stderr)
        raise


def _train_many(variants: list[Variant], out: str, chosen: Arguments, command: str) -> None:
    try:
        finished = sweep(variants, out, chosen.jobs, chosen.resume, chosen.stop_after, command, chosen.other_inputs)
    except KeyboardInterrupt:
        print(f"To continue: {command}", file=sys.stderr)
        raise
    if finished and all(each.scoring for each in variants):
        rows = scored_rows(groups_of([out]), None, None, {})
        print("\n".join(map(table, alike_rows(rows))), end="")
    else:
        print(out)


def _parsed(
    base: TrainConfig, listed: dict[str, str | StageConfig], words: list[str], prog: str
) -> tuple[Arguments, TrainConfig]:
    task = find_task(base.task)
    if "scenes" in base.flight_options:
        words = [re.sub(r"^--scenes(?==|$)", "--flight.scenes", word) for word in words]
    own_stages = {name: stage for name, stage in listed.items() if not isinstance(stage, str)}
    unused = _unused_by(task, own_stages)
    refused = {name for name in unused if name.partition(".")[0] not in _POLICY_GROUPS}
    flags.refuse_other_tasks_flags(words, task, refused)
    hidden = {*_NOT_FLAGS, *(unused if {"-h", "--help"} & {*words} else refused)}

    config_flags = flags.as_flags(
        base,
        lambda name, _: name not in hidden and name not in own_stages,
        {"lanes": Annotated[int, tyro.conf.arg(name="replay_threads")]},
        defaults={"stages": tuple(map(stage_name, listed.values()))},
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
    made = make_dataclass("", groups, bases=(Arguments,), namespace={"__doc__": Arguments.__doc__}, frozen=True)
    return flags.with_help_of(Arguments, made)


def _unused_by(task: Task, own_stages: dict[str, StageConfig]) -> set[str]:
    """The dotted names of the settings that need an option which the task lacks."""
    kinds = {"": TrainConfig} | {f"{name}.": type(stage) for name, stage in own_stages.items()}
    return {
        name
        for prefix, kind in kinds.items()
        for name, setting, _ in flags.dotted_fields(kind, prefix)
        if (option := needed_option(setting)) and not task.has(option)
    }


def _help() -> str:
    presets = "\n".join(f"  {name:<20}{(recipe.__doc__ or '').splitlines()[0]}" for name, recipe in PRESETS.items())
    return (
        "usage: gela train PRESET --out RUN [--data D] [--features F] [--envs 8] [--agents 2] [--resume] ...\n"
        "       gela train FILE.toml --out RUN [--seeds 0 1 2] ...\n\n"
        f"{presets}\n\n`gela train PRESET --help` lists every setting of its task."
    )
