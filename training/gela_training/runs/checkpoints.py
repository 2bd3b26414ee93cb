"""The policy of a run or a checkpoint, in a folder or at a URI."""

import shutil
from pathlib import Path

from gela_agent import Policy
from gela_agent.checkpoint import Checkpoint
from gela_agent.devices import choose_device
from gela_agent.loading import read_with_run
from gela_core import run_files
from gela_training.runs.mirror import is_uri, local_copy
from gela_training.runs.run import Run, find_checkpoint


def open_policy(source: str | Path, device: str, **places: str | None) -> Policy:
    """Returns a run's or a checkpoint's policy. `places` give `depth_weights` and `colour_model`, if they moved."""
    policy = unchecked_policy(source, device, **places)
    policy.require_own_encoders()
    return policy


def unchecked_policy(source: str | Path, device: str, **places: str | None) -> Policy:
    """Returns what `open_policy` does, for a caller who may use other encoders on purpose."""
    return read_checkpoint(source).with_models_at(places).policy(str(choose_device(device)))


def read_checkpoint(source: str | Path) -> Checkpoint:
    path = find_checkpoint(source)
    run = run_of(source) if is_uri(source) else None
    if run:
        for name in (run_files.CONFIG, run_files.PROVENANCE):
            copy = local_copy(run.location, name)
            if copy and copy.parent != path.parent:
                shutil.copyfile(copy, path.with_name(name))
    return read_with_run(path)


def run_of(policy: object) -> Run | None:
    """Returns the run that it names, or whose folder holds that checkpoint."""
    if not isinstance(policy, str | Path) or str(policy).startswith("tcp://"):
        return None
    if str(policy).endswith(".safetensors"):
        run = Run(str(policy).rpartition("/")[0] or ".")
        return run if Path(policy).name in run_files.CHECKPOINTS and run.exists else None
    run = Run(policy)
    return run if run.exists else None
