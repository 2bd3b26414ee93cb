"""Starting a run, with one learner or several."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gela_agent.devices import choose_device
from gela_core.progress import progress_bar
from gela_training.config.places import with_absolute_paths
from gela_training.config.train import TrainConfig, require_below_ceilings
from gela_training.engine.learner import replay_threads
from gela_training.engine.ray_train import train_together
from gela_training.engine.replica import Replica
from gela_training.engine.trainer import lead
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run, find_checkpoint


def train(
    config: TrainConfig,
    out: str | Path,
    resume: bool = False,
    stop_after: int | None = None,
    *,
    other_inputs: bool = False,
) -> Any:
    """Train into the folder `out`, and return the `Path` of the best checkpoint. If `out` is a URI, return that.

    The data and the settings are checked before the folder is made. `stop_after` pauses the run once it has made that
    many updates in all; so does Ctrl-C, which is raised again after the run is saved. A run does not `resume` after its
    data, its pretrained models or your code have changed, unless `other_inputs`.
    """
    return launch(config, out, resume, stop_after, None, other_inputs)


def launch(
    config: TrainConfig, out: str | Path, resume: bool, stop_after: int | None, command: str | None, other_inputs: bool
) -> Any:
    """Trains as `train` does, and has the run record this `command`."""
    run = Run(out)
    config = with_absolute_paths(config)
    require_below_ceilings(config)
    if config.wandb:
        import_module("wandb")  # if it is missing, say so before the folder is made
    if resume:
        run.require_resumable(config)
        run.restore()
    else:
        run.require_unused()
    device = choose_device(config.device)
    alone = config.learners == 1
    with replay_threads(config.replay_threads if alone and device.type == "cpu" else 1) as threads:
        with progress_bar("reading the data", None):  # a million instructions take minutes, the first time
            replica = Replica(config, run.last, run.store, device if alone else torch.device("cpu"), threads)
            inputs = replica.inputs
        if resume:
            inputs.require_as_in(run, other_inputs, f"Or begin a new run from it, with --init {run.location}.")
        with run.claimed(config, resume, inputs.files, inputs.digests, command):
            if alone:
                lead(replica, run, stop_after)
            else:
                del replica  # it has only checked the input
                train_together(config, run, stop_after)
    return out if is_uri(out) else find_checkpoint(run.folder)
