"""Checking that the run in `dagger.teacher_run` has the episodes that this run's teacher would make."""

import logging
from collections.abc import Mapping
from typing import Any

from gela_agent.registry import policy_class
from gela_core import InputError
from gela_core.identity.provenance import read_starts
from gela_training.config.places import placeless, placeless_options, without_paths
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits
from gela_training.data.store import TrajectoryStore
from gela_training.engine.run_inputs import STORE, store_digests
from gela_training.runs.run import Run


def lent_store(config: TrainConfig, splits: Mapping[str, Splits]) -> TrajectoryStore | None:
    """Returns None if no run is named, or if its episodes cannot be shown to be those that this run would collect."""
    location = config.store_settings.teacher_run
    if location is None:
        return None
    run = Run(location)
    anew = "Leave out dagger.teacher_run."
    theirs, ours = _world(run.read_config()), _world(config)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise InputError(f"{location} has another `{name}`, so its teacher's episodes would differ. {anew}")
    store = TrajectoryStore(run.store)
    if not store.rounds:
        raise InputError(f"{location} has stored none of its teacher's episodes on this disk. {anew}")
    needed = store_digests(config, splits)
    made_from = {start.inputs.get(STORE) for start in read_starts(run.provenance)}
    if not needed or made_from != {needed}:
        logging.getLogger(__name__).warning(
            "%s may have had other data, code, encoders or scenes, so the teacher's episodes are collected again.",
            location,
        )
        return None
    return store


def _world(config: TrainConfig) -> dict[str, Any]:
    """Returns the settings that those episodes depend on, besides the vocabulary."""
    stage = next((each for each in config.active_stages.values() if each.uses_store), config.store_settings)
    return placeless_options(stage.world_options(config.world_options)) | {
        "task": config.task,
        "policy": policy_class(config.policy).keeps_map,
        "eyes": placeless(config)["eyes"],
        "pretrain.labels": without_paths(config.phrase_labels),
        "collisions": stage.collisions,
    }
