"""The tasks, for code that serves them all."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, get_args

from gela_core.errors import InputError, require_choice
from gela_envs.aerial.dataset import splits_in
from gela_envs.aerial.flights import SPLITS
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.world import AerialWorld
from gela_envs.indoor.annotations import official_splits
from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld

Task = Literal["r2r", "cvdn", "aerial"]
Options = IndoorOptions | AerialOptions
TaskWorld = IndoorWorld | AerialWorld


def task_options(task: Task, settings: Mapping[str, Any]) -> Options:
    """A task's options. A setting of None is left at its default, and one that belongs to another task is an error."""
    require_choice("task", task, get_args(Task))
    given = {name: value for name, value in settings.items() if value is not None}
    known = [field.name for field in fields(AerialOptions if task == "aerial" else IndoorOptions)]
    for name in given:
        if name not in known:
            raise InputError(f"The task {task} has no setting `{name}`. Leave it out.")
    return AerialOptions(**given) if task == "aerial" else IndoorOptions(task, **given)


def split_names(task: Task, data: Path | None) -> list[str]:
    """Those that a data folder has, or the built-in world."""
    if task == "aerial":
        names = splits_in(data.expanduser()) if data else list(SPLITS)
    else:
        names = official_splits(data.expanduser() if data else built_in_root(), task)
    if not names:
        raise InputError(f"{data} holds no splits of {task}. See docs/data.md for where they go.")
    return sorted(names, key=lambda name: name.startswith("test"))


def listing(options: Options) -> TaskWorld:
    """A closed world, which holds no simulator. It is good for its episodes and spaces."""
    world = options.open()
    world.close()
    return world
