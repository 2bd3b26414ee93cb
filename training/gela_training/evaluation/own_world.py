"""What a run remembers of its world, so that it can be scored without being told again."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gela_agent.checkpoint import Checkpoint, read_trained_on
from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs import Task, WorldOptions, find_task
from gela_training.config.train import TrainConfig
from gela_training.runs.checkpoints import run_of
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import find_checkpoint

_EPISODES = ("split", "scenes", "episode_ids")  # those that it was trained on
_IN_CHECKPOINT = ("tokenizer", "max_tokens", "truncation", "max_candidates")


def own_world(config: TrainConfig, policy: str | Path | None = None) -> dict[str, Any]:
    """Returns the options by which the world that a run or its checkpoint is scored in differs from the usual one."""
    task = find_task(config.task)
    left_out, usual = (*_EPISODES, *_IN_CHECKPOINT, *task.Options.TRAINING), task.options()
    features = _features(config, policy)
    return {
        name: value
        for name, value in (dict(config.options) | ({"features": features} if features else {})).items()
        if name not in left_out and task.has(name) and value != getattr(usual, name)
    }


def _features(config: TrainConfig, policy: str | Path | None) -> str | None:
    """Returns those of the stage that a checkpoint is from, or else the last stage's."""
    *earlier, last = (stage.features or config.features for stage in config.active_stages.values())
    if policy and set(earlier) - {last}:
        trained_on = set(read_trained_on(find_checkpoint(policy)).get("features", ()))
        for path in (last, *earlier):
            if path and Path(path).is_file() and file_digest(Path(path)) in trained_on:
                return path
    return last


def own_split(config: TrainConfig) -> str:
    """Returns the split that a run is scored on if no split is named."""
    kind = re.match("short_|pilot_", config.split.removeprefix("varied_"))
    return f"{kind[0] if kind else ''}val_unseen"


def config_of(policy: object) -> TrainConfig | None:
    run = run_of(policy)
    return run.read_config(own_stages=False) if run else None


def remembered(policy: object) -> tuple[str, dict[str, Any]]:
    """Returns a run's task and options. A checkpoint that is in no run knows only its task."""
    source: Any = getattr(policy, "loaded_from", policy)
    if config := config_of(source):
        return str(config.task), own_world(config, source)
    if isinstance(policy, str | Path) and not str(policy).startswith("tcp://"):
        if is_uri(policy) or Path(policy).expanduser().exists():
            return Checkpoint.read(find_checkpoint(policy)).blueprint.interface.task, {}
    elif task := getattr(getattr(policy, "interface", None), "task", None):
        return task, {}
    raise InputError(f"{policy} is not a run or a checkpoint, so it has no task of its own. Check it, or give --task.")


def options_for(policy: object, task: str | Task | type[Task] | None, given: Mapping[str, Any]) -> WorldOptions:
    """Returns the options of a run's own world, as far as the task and the `given` ones leave them."""
    if task is None:
        task, own = remembered(policy)
    else:
        own = remembered(policy)[1] if not is_baseline(policy, task) and run_of(policy) else {}
    chosen = find_task(task)
    return chosen.options(**chosen.options_among(own) | dict(given))


def is_baseline(policy: object, task: str | Task | type[Task] | None) -> bool:
    """Tells whether it names one of the task's baselines. With no task, "teacher" is a run in such a folder."""
    return task is not None and isinstance(policy, str) and policy in find_task(task).baselines()
