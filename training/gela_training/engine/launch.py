"""Starting a run, with one learner or several."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import torch

from gela_agent.devices import choose_device
from gela_envs.indoor.features import EDITED_FILES
from gela_envs.indoor.labelling import Evidence
from gela_training.config.train import StageName, TrainConfig
from gela_training.engine.initial_policy import bert_model
from gela_training.engine.ray_train import train_together
from gela_training.engine.replay_threads import replay_threads
from gela_training.engine.replica import Replica
from gela_training.engine.trainer import lead
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run, find_checkpoint


def train(config: TrainConfig, out: str | Path, resume: bool = False, stop_after: int | None = None) -> Any:
    """Train into the folder `out`, and return the `Path` of the best checkpoint. If `out` is a URI, return that.

    All input is checked before the folder is made. `stop_after` pauses the run once it has made that
    many updates in all; so does Ctrl-C, which is raised again after the run is saved.
    """
    run, config = Run(out), _with_absolute_paths(config)
    if resume:
        run.require_resumable_with(config)
        run.restore()
    else:
        run.require_unused()
    device = choose_device(config.device)
    if config.learners > 1:
        policy_class = type(Replica(config, run.last, run.store, torch.device("cpu")).policy)
        with run.claimed(config, resume):
            train_together(config, run, policy_class, stop_after)
    else:
        with replay_threads(config.lanes if device.type == "cpu" else 1) as threads:
            replica = Replica(config, run.last, run.store, device, threads)
            with run.claimed(config, resume):
                lead(replica, run, stop_after)
    return out if is_uri(out) else find_checkpoint(run.folder)


def _with_absolute_paths(config: TrainConfig) -> TrainConfig:
    """So that the stored config means the same from any folder."""

    def absolute(path: str | None, *keywords: str) -> str | None:
        return path if path is None or path in keywords else str(Path(path).expanduser().absolute())

    model = config.eyes.colour_model
    scheme, _, scenes = (config.simulator or "").partition("://")
    stages: dict[str, Any] = {name: getattr(config, name) for name in get_args(StageName)}
    stages["pretrain"] = replace(config.pretrain, labels=absolute(config.pretrain.labels, *get_args(Evidence)))
    return replace(
        config,
        **{name: replace(stage, features=absolute(stage.features)) for name, stage in stages.items()},
        data=absolute(config.data),
        features=absolute(config.features, "none"),
        mix_features=absolute(config.mix_features, *EDITED_FILES),
        init=config.init if bert_model(config.init) or is_uri(config.init) else absolute(config.init),
        simulator=f"unreal://{absolute(scenes)}" if scheme == "unreal" and scenes else config.simulator,
        eyes=replace(
            config.eyes,
            depth_weights=absolute(config.eyes.depth_weights),
            colour_model=str(absolute(model)) if Path(model).expanduser().is_dir() else model,
        ),
    )
