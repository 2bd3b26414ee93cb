"""The flags of `gela train`: which of them a config has, which its help shows, and how they change it."""

from collections.abc import Collection
from dataclasses import dataclass, fields, make_dataclass, replace
from typing import Any

import tyro

from gela_cli import flags
from gela_core.settings import needed_option
from gela_envs import find_task
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.indoor.world.options import IndoorOptions
from gela_training import StageConfig, TrainConfig
from gela_training.config.files import Syntax
from gela_training.config.stage_list import NamedStages, stage_keywords, unlisted_stages
from gela_training.config.train import SET_BY_TRAINER
from gela_training.stages.stage import STAGES

# These are a policy's, and a user's own may read any of them. Where GELA would not, they are only left out of the help.
_POLICY_GROUPS = ("model", "recurrent")
# The task's options have a flag each, and pre-training refuses more losses.
_NOT_FLAGS = {"options", "pretrain.objectives"}
# What --help shows, besides the settings that a task or a user's stage adds.
_COMMON = {"out", "resume", "stop_after", "seeds", "print_config", "help_all", "task", "policy", "init", "stages"}
_COMMON |= {"data", "features", "split", "simulator", "scenes", "gpus", "teacher", "wrappers"}
_COMMON |= {"envs", "agents", "device", "seed", "replay_threads", "micro_batch_tokens", "wandb"}
_COMMON |= {"model", "model.hidden", "eyes", "eyes.encoder", "eyes.depth_weights"}
_COMMON |= {"validation", "validation.split", "validation.held_out_scenes"}
_COMMON_IN_STAGES = {"steps", "batch_size", "learning_rate"}


@dataclass(frozen=True)
class Arguments:
    """Train a policy. Every setting of the preset or the config file is a flag, and --help-all lists them."""

    help_all: bool = False  # list every flag, of every stage
    out: str | None = None  # the run's folder or URI (s3://, gs://), which must be new unless it is resumed
    resume: bool = False  # continue that run, from its own config and any flags given here
    other_inputs: bool = False  # go on with a run or a sweep although its data, pretrained models or your code changed
    stop_after: int | None = None  # pause once the run has made this many updates
    seeds: tuple[int, ...] = ()  # a run with each of these, within that folder; the same command goes on with them
    jobs: int | None = None  # runs at once, of seeds or variants; None is as many as there are cores and GPUs for
    print_config: bool = False  # print the whole recipe as a config file, and train nothing
    config_format: Syntax = "toml"  # for --print-config


@dataclass(frozen=True)
class StageChoice:
    """The stages that the flags apply to."""

    listed: NamedStages
    known: NamedStages  # the settings that a stage begins with if a flag adds it
    is_chosen: bool  # whether the user gave the list, so that no flag may add to it
    for_others: Collection[str]  # those that other variants run, whose flags are for them


def parse(base: TrainConfig, choice: StageChoice, words: list[str], prog: str) -> tuple[Arguments, TrainConfig]:
    """Returns the command's own arguments, and the config as the flags change it."""
    task = find_task(base.task)
    typed_groups = {name.partition(".")[0] for name in flags.typed_flags(words).values()}
    shows_all = "--help-all" in words
    shows_common = not shows_all and bool({"-h", "--help"} & {*words})
    unlisted = unlisted_stages(choice.listed, choice.known)
    stages = choice.listed | {name: stage for name, stage in unlisted.items() if shows_all or name in typed_groups}

    kinds = {"": TrainConfig} | {f"{name}.": type(stage) for name, stage in stages.items()}
    needs = {name: needed_option(it) for prefix in kinds for name, it, _ in flags.dotted_fields(kinds[prefix], prefix)}
    needs |= {"flight": "plan_round_obstacles", "spoken": "features", "align": "features"}
    unused = {name for name, option in needs.items() if option and not task.has(option)}
    refused = {name for name in unused if name.partition(".")[0] not in _POLICY_GROUPS}
    flags.refuse_other_tasks_flags(words, task, refused)
    hidden = _NOT_FLAGS | (unused if shows_all or shows_common else refused)
    if shows_common:
        stages = {name: stage for name, stage in stages.items() if stage.steps or name in typed_groups}
    common = _common_names(base, stages)

    def shown(name: str) -> bool:
        return name not in hidden and (name in common or not shows_common)

    stages = {name: stage for name, stage in stages.items() if name not in hidden}
    chosen: Any = tyro.cli(
        _command(base, choice.listed, stages, shown),
        args=["--help"] if shows_all or shows_common else words,
        prog=prog,
        config=[tyro.conf.FlagCreatePairsOff] if shows_common else [],
    )
    changed = {name: flags.overridden(stage, getattr(chosen, name)) for name, stage in stages.items()}
    for name in changed.keys() & unlisted.keys() & {*choice.for_others}:
        changed[name] = replace(changed[name], steps=0)
    options = flags.given(chosen.options) | flags.given(chosen.flight)
    changes = {"stages": base.stages} | stage_keywords(choice.listed, changed, choice.is_chosen)
    return chosen, flags.overridden(base, chosen.config, options=options, **changes)


def _common_names(config: TrainConfig, stages: NamedStages) -> set[str]:
    """Returns the dotted names of the settings that people change most."""
    own_options = {*find_task(config.task).Options.names()} - {*IndoorOptions.names(), *AerialOptions.names()}
    names = _COMMON | own_options
    for name, stage in stages.items():
        settings = set(_COMMON_IN_STAGES)
        if STAGES.name_of(type(stage)) not in STAGES.built_in:
            settings |= {each.name for each in fields(stage)} - {each.name for each in fields(StageConfig)}
        names |= {f"{name}.{setting}" for setting in settings}
    return names


def _command(base: TrainConfig, listed: NamedStages, stages: NamedStages, shown: flags.Shown) -> type:
    """Returns `Arguments` with more groups of flags: the task's options, the config's fields, and each stage's."""
    options = base.world_options
    option_names = {name for name in options.names() if name not in SET_BY_TRAINER and shown(name)}
    flags.require_free(options.task, option_names, [each.name for each in (*fields(base), *fields(Arguments))])
    stage_names = tuple(STAGES.name_of(type(stage)) for stage in listed.values() if stage.steps)
    groups = {
        "options": flags.option_flags(options, option_names - base.flight_options),
        "config": flags.as_flags(base, shown, hints={"stages": tuple[str, ...]}, defaults={"stages": stage_names}),
        "flight": flags.option_flags(options, option_names & base.flight_options),
    }
    groups |= {name: flags.as_flags(stage, shown, prefix=f"{name}.") for name, stage in stages.items()}
    made = [
        (name, flags.unprefixed(kind) if name in ("options", "config") else kind, flags.with_default(kind()))
        for name, kind in groups.items()
    ]
    own = flags.as_flags(Arguments(), shown)
    command = make_dataclass("", made, bases=(own,), namespace={"__doc__": Arguments.__doc__}, frozen=True)
    return flags.with_help_of(Arguments, command)
