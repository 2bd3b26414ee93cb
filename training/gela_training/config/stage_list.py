"""A run's list of stages: what each is called, and how the list is chosen and changed."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from gela_core import InputError
from gela_envs import Task
from gela_training.stages.stage import STAGES, StageConfig

NamedStages = dict[str, StageConfig]
# These settings of a stage serve the whole run, even if that stage has no steps.
RUN_WIDE = {"pretrain": ("labels",), "dagger": ("teacher_episodes", "store_limit_gb", "teacher_run")}


def name_stages(listed: Iterable[Any], known: Mapping[str, StageConfig] = {}) -> NamedStages:
    """Returns the stages under the names of their flags, curves and seeds. A second "dagger" is "dagger_2".

    One that is listed as a name or a class has the settings that `known` gives it, or else its defaults.
    """
    named: NamedStages = {}
    counts = Counter[str]()
    for entry in listed:
        stage = STAGES.find(entry) if isinstance(entry, str) else entry
        kind = stage if isinstance(stage, type) else type(stage)
        STAGES.name_of(kind)  # which refuses what a run could not record
        first_name = _name_of_kind(kind)
        counts[first_name] += 1
        name = first_name if counts[first_name] == 1 else f"{first_name}_{counts[first_name]}"
        if stage is kind:
            alike = [each for each in (known.get(name), known.get(first_name)) if type(each) is kind]
            stage = alike[0] if alike else kind()
        named[name] = stage
    return named


def unlisted_stages(listed: NamedStages, known: Mapping[str, StageConfig] = {}) -> NamedStages:
    """Returns the built-in stages that are not listed, each with its `known` settings and no steps."""
    unlisted = name_stages([name for name in STAGES.built_in if name not in listed], known)
    return {name: replace(stage, steps=0) for name, stage in unlisted.items()}


def changed_list(stages: Iterable[StageConfig], changes: NamedStages) -> list[StageConfig]:
    """Returns the stages with some replaced. A built-in one that is not among them is added at its usual place."""
    named = name_stages(stages)
    changed = [changes.get(name, stage) for name, stage in named.items()]
    for name, stage in changes.items():
        if name not in named and stage != type(stage)():
            later = [place for place, each in enumerate(changed) if _usual_place(each) > _usual_place(stage)]
            changed.insert(min(later, default=len(changed)), stage)
    return changed


def chosen_list(listed: Iterable[Any], earlier: NamedStages, changes: NamedStages, task: Task) -> list[StageConfig]:
    """Returns the listed stages. One that is listed by name has its settings from `changes`, or else its `earlier`.

    A stage that is left out stays on with no steps if the run still reads settings of its own from it.
    """
    known = earlier | changes
    named = name_stages(listed, known)
    for name, stage in changes.items():
        if stage.steps and named.get(name) != stage:
            raise InputError(
                f"`{name}` is given {stage.steps:,} steps, but `stages` does not name it, so they would not be made. "
                f"Name {name} in `stages` (--stages), or leave out its steps."
            )
    is_read = {"pretrain": task.has("phrase_labels"), "dagger": any(each.uses_store for each in named.values())}
    still_read: NamedStages = {}
    for name, stage in unlisted_stages(named, known).items():
        if is_read.get(name) and any(getattr(stage, key) != getattr(type(stage), key) for key in RUN_WIDE[name]):
            still_read[name] = stage
    return changed_list(named.values(), still_read)


def stage_keywords(listed: NamedStages, changes: NamedStages, is_chosen: bool) -> dict[str, Any]:
    """Returns the keywords of `TrainConfig` that make those changes. If the list `is_chosen`, none adds a stage."""
    if not is_chosen:
        return changes
    return {**changes, "stages": [changes.get(name, stage) for name, stage in listed.items()]}


def _name_of_kind(kind: type) -> str:
    """Returns, for example, "self_imitation" for `SelfImitationConfig`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__.removesuffix("Config") or "own").lower()


def _usual_place(stage: StageConfig) -> int:
    """Returns its place in the usual order of the built-in stages. A user's own ranks with DAgger."""
    order = list(STAGES.built_in)
    name = _name_of_kind(type(stage))
    return order.index(name if name in order else "dagger")
