"""Another run's store, from which the teacher's episodes are taken in place of being collected again."""

from typing import Any

from gela_agent.registry import policy_class
from gela_core import InputError
from gela_envs import find_task
from gela_training.config.train import TrainConfig
from gela_training.data.store import TrajectoryStore
from gela_training.runs.provenance import changed_files
from gela_training.runs.run import Run


def lent_store(config: TrainConfig) -> TrajectoryStore | None:
    if (location := config.store_settings.teacher_run or config.dagger.teacher_run) is None:
        return None
    run, anew = Run(location), "Leave out dagger.teacher_run."
    theirs, ours = _world(run.read_config()), _world(config)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise InputError(f"{location} has another `{name}`, so its teacher's episodes would differ. {anew}")
    for path in changed_files(run.provenance):
        raise InputError(f"{path} has changed since {location} read it. {anew}")
    if not (store := TrajectoryStore(run.store)).rounds:
        raise InputError(f"{location} has stored none of its teacher's episodes on this disk. {anew}")
    return store


def _world(config: TrainConfig) -> dict[str, Any]:
    """What those episodes depend on, besides the vocabulary."""
    stored = next((each for each in config.active_stages.values() if each.uses_store), config.dagger)
    options = stored.world_options(find_task(config.task).options(**config.settings))
    own = {"task": config.task, "policy": policy_class(str(config.policy)).keeps_map, "eyes": config.eyes}
    return own | options.identity() | {"pretrain.labels": config.pretrain.labels, "collisions": stored.collisions}
