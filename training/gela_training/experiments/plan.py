"""A sweep's folder: which runs it is to hold, and how they are scored."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.reading import read_own, require_version
from gela_core.run_files import PLAN
from gela_training.config import record
from gela_training.config.files import Variant
from gela_training.config.train import TrainConfig
from gela_training.runs.mirror import below, local_copy, write_json_at

VERSION = 1


def folder_of(variant: Variant) -> str:
    """Returns its folder within its sweep's. A variant without a name has its runs in the sweep's own."""
    return re.sub(r"[^\w+.=-]+", "-", variant.name).strip("-.")[:60]


def runs_in(folder: str, variant: Variant) -> dict[str, TrainConfig]:
    """Returns the config of each of a variant's runs, by that run's place in the variant's `folder`."""
    return {below(folder, f"seed-{seed}"): replace(variant.config, seed=seed) for seed in variant.run_seeds}


class _Plan(msgspec.Struct, omit_defaults=True):
    """A sweep's plan lists the folders of its `variants`. Each of those has a plan with the other fields."""

    version: int
    variants: list[str] = []
    name: str = ""
    seeds: tuple[int, ...] = ()
    evaluate: dict[str, Any] = {}
    config_version: int = 0
    config: dict[str, Any] = {}


def require_distinct(variants: Sequence[Variant]) -> None:
    taken = {PLAN: PLAN}
    for each in variants:
        if len(set(each.seeds)) < len(each.seeds):
            raise InputError(f"The seeds {', '.join(map(str, each.seeds))} repeat. Give each once.")
        if not folder_of(each) and (each.name or len(variants) > 1):
            raise InputError(f"The variant {each.name!r} needs a name with a letter or a digit, for its folder.")
        other = taken.setdefault(folder_of(each).casefold(), each.name)
        if other != each.name:
            raise InputError(f"The variants {other!r} and {each.name!r} would share a folder. Rename one.")


def write_plan(sweep: str | Path, variants: Sequence[Variant]) -> None:
    if variants[0].name:
        write_json_at(sweep, PLAN, _Plan(VERSION, [folder_of(each) for each in variants]))
    for each in variants:
        config = record.to_record(each.config)
        plan = _Plan(VERSION, [], each.name, each.run_seeds, each.scoring, record.VERSION, config)
        write_json_at(below(sweep, folder_of(each)), PLAN, plan)


def read_plan(location: str | Path) -> dict[str, Variant]:
    """Returns a sweep's variants, or the one whose folder this is, by their folders. Any other place has none."""
    path = local_copy(location, PLAN)
    if not path:
        return {}
    plan = read_own(path, _Plan, "sweep's plan", VERSION)
    if plan.variants:
        inside = (below(location, Path(folder).name) for folder in plan.variants if Path(folder).name.strip("."))
        return {place: each for folder in inside for place, each in read_plan(folder).items()}
    require_version(path, "sweep's config", plan.config_version, record.VERSION)
    try:
        config = record.from_record(plan.config, plan.config_version)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Check that this is a sweep's plan.") from None
    return {str(location): Variant(plan.name, config, plan.seeds, plan.evaluate)}
