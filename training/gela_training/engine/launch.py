"""Starting a run, with one learner or several."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gela_agent.devices import choose_device
from gela_core.files import absolute
from gela_core.progress import progress_bar
from gela_envs import find_task
from gela_training.config.ceilings import require_below_ceilings
from gela_training.config.train import TrainConfig
from gela_training.engine.initial_policy import bert_model
from gela_training.engine.ray_train import train_together
from gela_training.engine.replay_threads import replay_threads
from gela_training.engine.replica import Replica
from gela_training.engine.trainer import lead
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run, find_checkpoint
from gela_training.stages.stage import STAGES

_READING = "reading the data"  # a million instructions take minutes, the first time


def train(config: TrainConfig, out: str | Path, resume: bool = False, stop_after: int | None = None) -> Any:
    """Train into the folder `out`, and return the `Path` of the best checkpoint. If `out` is a URI, return that.

    The data and the settings are checked before the folder is made. `stop_after` pauses the run once it has made that
    many updates in all; so does Ctrl-C, which is raised again after the run is saved.
    """
    return launch(config, out, resume, stop_after, None)


def launch(config: TrainConfig, out: str | Path, resume: bool, stop_after: int | None, command: str | None) -> Any:
    """`train`, with the command that the run is to record."""
    run, config = Run(out), with_absolute_paths(config)
    require_below_ceilings(config)
    if config.wandb:
        import_module("wandb")  # if it is missing, say so before the folder is made
    if resume:
        config = run.resumed_with(config)
        run.restore()
    else:
        run.require_unused()
    device = choose_device(config.device)
    if config.learners > 1:
        with progress_bar(_READING, None):
            files = Replica(config, run.last, run.store, torch.device("cpu")).files  # which checks the input
        with run.claimed(config, resume, files, command):
            train_together(config, run, stop_after)
    else:
        with replay_threads(config.lanes if device.type == "cpu" else 1) as threads:
            with progress_bar(_READING, None):
                replica = Replica(config, run.last, run.store, device, threads)
            with run.claimed(config, resume, replica.files, command):
                lead(replica, run, stop_after)
    return out if is_uri(out) else find_checkpoint(run.folder)


def with_absolute_paths(config: TrainConfig) -> TrainConfig:
    """So that the stored config means the same from any folder."""
    kind = find_task(config.task).Options
    config = config.with_settings(**{name: kind.anchored(name, value) for name, value in config.settings.items()})
    slots: dict[str, Any] = {name: getattr(config, name).anchored() for name in STAGES.built_in}
    is_path = config.init is not None and not (bert_model(config.init) or is_uri(config.init))
    named = {name: getattr(config.model, name) for name in ("text_encoder", "word_vectors")}
    encoders: dict[str, Any] = {name: model and _model_name(model) for name, model in named.items()}
    return replace(
        config,
        **slots,
        stages=tuple(each if isinstance(each, str) else each.anchored() for each in config.stages),
        model=replace(config.model, **encoders),
        extra_split=config.extra_split and kind.anchored("split", config.extra_split),
        init=absolute(str(config.init)) if is_path else config.init,
        eyes=replace(
            config.eyes,
            depth_weights=config.eyes.depth_weights and absolute(config.eyes.depth_weights),
            colour_model=_model_name(config.eyes.colour_model),
        ),
    )


def _model_name(model: str) -> str:
    return absolute(model) if Path(model).expanduser().exists() else model
