"""A checkpoint, with what its run knows besides: where its pretrained models are now, and what it was trained on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gela_agent.checkpoint import TEXT_MODELS, Checkpoint, frame_inputs
from gela_agent.encoders.frame_encoder import FRAME_MODELS
from gela_agent.policy import Policy
from gela_core import InputError, run_files
from gela_core.identity.digests import Inputs
from gela_core.identity.provenance import MovedFiles, latest_inputs
from gela_core.reading import read_json


def load_policy(path: str | Path, device: str = "cpu", *, other_inputs: bool = False) -> Policy:
    """Returns the policy of a checkpoint or of a run's folder, ready to act.

    It refuses features and frozen frame encoders other than those it was trained with, unless `other_inputs`.
    """
    given = Path(path).expanduser()
    if not (file := run_files.checkpoint_in(given) if given.is_dir() else given):
        raise InputError(f"{given} is no run that has saved a checkpoint. Check the path; in a sweep, name a seed's.")
    policy = read_with_run(file).policy(device)
    if other_inputs:
        policy.trained_on = {}
    return policy


def read_with_run(path: Path) -> Checkpoint:
    """Reads a checkpoint, and completes it from the run whose folder holds it, if any."""
    checkpoint = Checkpoint.read(path)
    settings = _settings_beside(path)
    if settings:
        moved_files = MovedFiles(path.parent)
        checkpoint = _moved_along(checkpoint, moved_files)  # first, so that a model which has moved has not gone
        checkpoint = with_models_of(settings, checkpoint)
        checkpoint = _moved_along(checkpoint, moved_files)  # the settings have the paths from before a move too
    if checkpoint.trained_on:
        return checkpoint
    features = _features_read(path.parent, settings) if settings else {}
    return replace(checkpoint, trained_on=features | _encoders_of(checkpoint))


def with_models_of(settings: Mapping[str, Any], checkpoint: Checkpoint) -> Checkpoint:
    """Looks for its pretrained models where a run's `settings` have them.

    First weights bring their own text models. So with those, the settings only replace a model that has gone.
    """
    places = {name: settings["eyes"].get(name) for name in FRAME_MODELS}
    for name in TEXT_MODELS:
        own = checkpoint.blueprint.config.get(name)
        if not settings.get("init") or (own and Path(own).is_absolute() and not Path(own).exists()):
            places[name] = settings["model"].get(name)
    return checkpoint.with_models_at(places)


def _settings_beside(checkpoint: Path) -> dict[str, Any]:
    """Returns its run's settings, or {} if it is in no run. Another program's folder may have a config.json too."""
    if checkpoint.name in run_files.CHECKPOINTS:
        with suppress(InputError):
            record = read_json(checkpoint.with_name(run_files.CONFIG), dict[str, Any], "a run's config")
            if isinstance(settings := record.get("config"), dict) and {"eyes", "model"} <= settings.keys():
                return settings
    return {}


def _moved_along(checkpoint: Checkpoint, moved_files: MovedFiles) -> Checkpoint:
    places = {name: checkpoint.blueprint.config.get(name) for name in TEXT_MODELS}
    places |= {name: getattr(checkpoint.blueprint.interface.eyes, name, None) for name in FRAME_MODELS}
    return checkpoint.with_models_at({name: moved_files.of(place) for name, place in places.items() if place})


def _features_read(run: Path, settings: Mapping[str, Any]) -> Inputs:
    options = {**settings, **settings.get("options", {})}  # before version 4, `features` stood beside them
    named = {"features": options.get("features"), "object features": options.get("object_features")}
    recorded = latest_inputs(run / run_files.PROVENANCE, named)
    return {role: recorded[role] for role, path in named.items() if path and role in recorded}


def _encoders_of(checkpoint: Checkpoint) -> Inputs:
    """A checkpoint that records no digests is taken to go with the files that it names, if those are still there."""
    with suppress(InputError):
        return frame_inputs(checkpoint.blueprint.interface)
    return {}
