"""What a run remembers of its world, so that it can be scored without being told again."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gela_agent.checkpoint import Checkpoint
from gela_core import InputError
from gela_envs import World, WorldOptions, find_task
from gela_training.config.train import TrainConfig
from gela_training.runs.mirror import is_uri
from gela_training.runs.provenance import changed_files
from gela_training.runs.run import Run, find_checkpoint

_EPISODES = ("split", "scenes", "episode_ids")  # those that it was trained on
_IN_CHECKPOINT = ("tokenizer", "max_tokens", "truncation", "max_candidates")
_log = logging.getLogger(__name__)


def own_world(config: TrainConfig) -> dict[str, Any]:
    """The options that make a run's world differ from its task's usual one, where it is scored."""
    task = find_task(config.task)
    left_out, usual = (*_EPISODES, *_IN_CHECKPOINT, *task.Options.TRAINING), task.options()
    last_features = [*config.active_stages.values()][-1].features
    return {
        name: value
        for name, value in (config.settings | ({"features": last_features} if last_features else {})).items()
        if name not in left_out and task.has(name) and value != getattr(usual, name)
    }


def own_split(config: TrainConfig) -> str:
    """Where a run is scored if no split is named."""
    kind = re.match("short_|pilot_", config.split.removeprefix("varied_"))
    return f"{kind[0] if kind else ''}val_unseen"


def config_of(policy: object) -> TrainConfig | None:
    run = run_of(policy)
    return run.read_config() if run else None


def remembered(policy: object) -> tuple[str, dict[str, Any]]:
    """A run's task and options. A checkpoint that is in no run knows only its task."""
    if config := config_of(policy):
        return str(config.task), own_world(config)
    if isinstance(policy, str | Path) and not str(policy).startswith("tcp://"):
        if is_uri(policy) or Path(policy).expanduser().exists():
            return Checkpoint.read(find_checkpoint(policy)).blueprint.interface.task, {}
    elif task := getattr(getattr(policy, "interface", None), "task", None):
        return task, {}
    raise InputError(f"{policy} is not a run or a checkpoint, so it has no task of its own. Check it, or give --task.")


def warn_of_another_world(policy: object, options: WorldOptions, world: World) -> None:
    """About what is left at its default though the run had set it, and files that have changed since."""
    with suppress(InputError):  # its stages need not be installed where it is scored
        if is_uri(policy) or not (run := run_of(policy)):
            return
        usual = options.task.options()
        for name, value in own_world(run.read_config()).items():
            if options.task.has(name) and getattr(options, name) == getattr(usual, name):
                _log.warning("%s was trained with %s=%r, which is not given here.", policy, name, value)
        for path in changed_files(run.provenance, world.files):
            _log.warning("%s has changed since %s was trained.", path, policy)


def run_of(policy: object) -> Run | None:
    """The run that it names, or whose folder holds that checkpoint."""
    if not isinstance(policy, str | Path) or str(policy).startswith("tcp://"):
        return None
    if str(policy).endswith(".safetensors"):
        run = Run(str(policy).rpartition("/")[0] or ".")
        return run if Path(policy).name in (run.best.name, run.last.name, run.pretrained.name) and run.exists else None
    return run if (run := Run(policy)).exists else None
