"""A checkpoint, with what its run knows besides: where its pretrained models are now, and what it was trained on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gela_agent import Policy
from gela_agent.checkpoint import Checkpoint
from gela_agent.devices import choose_device
from gela_agent.inputs import frame_inputs
from gela_core import InputError
from gela_core.identity import Inputs
from gela_training.config.places import model_places
from gela_training.runs.mirror import local_copy
from gela_training.runs.provenance import latest_inputs
from gela_training.runs.run import Run, find_checkpoint


def open_policy(source: str | Path, device: str, **places: str | None) -> Policy:
    """That of a run or a checkpoint. `places` are a drone's `depth_weights` and `colour_model`, if they have moved."""
    policy = unchecked_policy(source, device, **places)
    policy.require_own_encoders()
    return policy


def unchecked_policy(source: str | Path, device: str, **places: str | None) -> Policy:
    """As `open_policy`, for a caller who may use other encoders on purpose."""
    return read_checkpoint(source).with_models_at(places).policy(str(choose_device(device)))


def read_checkpoint(source: str | Path) -> Checkpoint:
    checkpoint = Checkpoint.read(find_checkpoint(source))
    from_run: Inputs = {}
    if run := run_of(source):
        config = run.read_config(own_stages=False)
        checkpoint = checkpoint.with_models_at(model_places(config))
        if not checkpoint.trained_on:
            roles = [name.replace("_", " ") for name in ("features", "object_features") if name in config.settings]
            recorded = latest_inputs(local_copy(run.location, run.provenance.name), roles)
            from_run = {role: recorded[role] for role in roles if role in recorded}
    return checkpoint if checkpoint.trained_on else replace(checkpoint, trained_on=from_run | _encoders_of(checkpoint))


def run_of(policy: object) -> Run | None:
    """Returns the run that it names, or whose folder holds that checkpoint."""
    if not isinstance(policy, str | Path) or str(policy).startswith("tcp://"):
        return None
    if str(policy).endswith(".safetensors"):
        run = Run(str(policy).rpartition("/")[0] or ".")
        return run if Path(policy).name in (run.best.name, run.last.name, run.pretrained.name) and run.exists else None
    return run if (run := Run(policy)).exists else None


def _encoders_of(checkpoint: Checkpoint) -> Inputs:
    """A checkpoint that records no digests is taken to go with the files that it names, if those are still there."""
    with suppress(InputError):
        return frame_inputs(checkpoint.blueprint.interface)
    return {}
