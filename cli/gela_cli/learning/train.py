"""`gela train PRESET --out RUN`."""

import logging
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from gela_cli import flags
from gela_cli.learning.train_flags import Arguments, StageChoice, parse
from gela_core import InputError
from gela_training import TrainConfig, preset
from gela_training.config.files import SUFFIXES, Variant, config_text, read_config_file
from gela_training.config.presets import PRESET_GROUPS, PRESETS
from gela_training.config.stage_list import RUN_WIDE, name_stages
from gela_training.engine.launch import launch
from gela_training.experiments.likeness import alike_rows
from gela_training.experiments.plan import read_plan
from gela_training.experiments.sources import groups_of, scored_rows
from gela_training.experiments.sweep import sweep
from gela_training.experiments.table import table
from gela_training.runs.run import Run
from gela_training.stages.stage import STAGES

_HELP = """usage: gela train PRESET --out RUN [--data D] [--features F] [--resume] ...
       gela train FILE.toml --out RUN [--seeds 0 1 2] ...

Start with `gela train houses-demo --out RUN`, or cities-demo for a drone. Each takes minutes and needs no download.
With real R2R in --data, start with r2r-map-quick.
{presets}

`gela train PRESET --help` shows its common flags, --help-all the rest, and --print-config its whole recipe."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"], ["--help-all"]):
        print(_help())
        return
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"Name a preset first, or a config file: {', '.join(PRESETS)}.")
    source, *words = arguments
    prog = f"gela train {source}"
    early = flags.early_flags(words, prog, out={}, resume={"action": "store_true"}, task={}, stages={"nargs": "*"})
    name, begun = _begun_from(source, early.out if early.resume else None)
    variants = []
    for variant in begun:
        base = variant.config.for_task(early.task) if early.task else variant.config
        chosen, config = parse(base, _stage_choice(variant, begun, preset(name), early.stages), words, prog)
        if "--seed" in flags.typed_flags(words) and (chosen.seeds or variant.seeds):
            raise InputError("There are `seeds`, so --seed would do nothing. Leave it out, or give --seeds.")
        variants.append(replace(variant, config=config, seeds=chosen.seeds or variant.seeds))
    _warn_of_skipped_stages(variants, words, early.stages or [])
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
    """Returns a preset's name, and what the flags apply to. On resume, a config file overrides the run's config."""
    planned = list(read_plan(resumed).values()) if resumed else []
    stored = Run(resumed).read_config() if resumed and not planned else None
    if Path(source).suffix.lower() in SUFFIXES:
        return read_config_file(Path(source), stored)
    usual = preset(source)
    if len(planned) > 1:  # its variants may differ in their stages on purpose
        planned = [replace(each, chosen_stages=each.config.named_stages) for each in planned]
    return source, planned or [Variant("", stored or usual)]


def _stage_choice(variant: Variant, every: list[Variant], usual: TrainConfig, typed: list[str] | None) -> StageChoice:
    """`typed` are the names after --stages, and `usual` is the preset."""
    listed = variant.config.named_stages
    known = usual.named_stages | listed
    if typed is not None:
        return StageChoice(name_stages(typed, known), known, is_chosen=True, for_others=())
    if not variant.chosen_stages:
        return StageChoice(listed, known, is_chosen=False, for_others=())
    for_others = {name for each in every for name in each.chosen_stages or STAGES.built_in}
    return StageChoice({name: listed[name] for name in variant.chosen_stages}, known, True, for_others)


def _warn_of_skipped_stages(variants: list[Variant], words: list[str], listed: list[str]) -> None:
    """Says so if a stage that is listed, or given a setting, has no steps and was not told to have none."""
    typed = [name.partition(".") for name in flags.typed_flags(words).values()]
    meant = {*listed} | {stage for stage, _, setting in typed if setting not in RUN_WIDE.get(stage, ())}
    meant -= {stage for stage, _, setting in typed if setting == "steps"}
    for name in STAGES.built_in:
        if name in meant and not any(name in each.config.active_stages for each in variants):
            logging.getLogger(__name__).warning("The stage %s has no steps. To run it, give --%s.steps.", name, name)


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


def _help() -> str:
    names = {recipe: name for name, recipe in PRESETS.items()}
    width = max(len(name) for name in PRESETS)
    lines = []
    for title, recipes in PRESET_GROUPS.items():
        lines.append(f"\n{title}:")
        lines += [f"  {names[recipe]:<{width}}  {(recipe.__doc__ or '').splitlines()[0]}" for recipe in recipes]
    return _HELP.format(presets="\n".join(lines))
