"""A run's folder: its config, checkpoints, curves and stored trajectories."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from gela_envs.files import read_json, require_version, write_json
from gela_sim_bridge import InputError
from gela_training.config import TrainConfig

FORMAT_VERSION = 1

# Changing any other field would make the saved weights or trajectories mean something else.
_FREE_ON_RESUME = {"stages", "pretrain", "imitation", "dagger", "rl", "envs", "agents", "device", "micro_batch_tokens"}
_FREE_ON_RESUME |= {"lanes", "simulator", "flight", "eyes", "save_every_s", "data"}


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.config = self.folder / "config.json"
        self.best = self.folder / "best.safetensors"  # the policy that validated best
        self.last = self.folder / "last.safetensors"  # the latest, with all that resuming needs
        self.pretrained = self.folder / "pretrained.safetensors"  # as pre-training left it
        self.curves = self.folder / "tensorboard"
        self.store = self.folder / "trajectories"

    def read_config(self) -> TrainConfig:
        stored = read_json(self.config, dict[str, Any], "the config of a run to resume")
        require_version(self.config, "run", stored.get("version"), FORMAT_VERSION)
        try:
            return msgspec.convert(stored.get("config"), TrainConfig)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.config}: {error}. Mend the file.") from None

    def require_unused(self, advice: str = "Pass --resume to continue it, or choose another --out.") -> None:
        if self.folder.exists() and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise InputError(f"{self.folder} already exists. {advice}")

    def require_resumable_with(self, config: TrainConfig) -> None:
        stored = self.read_config()
        if stored.flight.scenes != config.flight.scenes or not stored.eyes.like(config.eyes):
            raise InputError(f"The scenes and the encoder of {self.config} cannot change on resume. Leave them out.")
        if any(getattr(stored, name).features != getattr(config, name).features for name in ("imitation", "dagger")):
            raise InputError(f"Stored episodes point into the features of {self.config}, so those cannot change.")
        for name in (field.name for field in fields(config) if field.name not in _FREE_ON_RESUME):
            if getattr(stored, name) != getattr(config, name):
                raise InputError(
                    f"`{name}` differs from {self.config}, and cannot change on resume. Leave it out, or start "
                    f"a new run with --init {self.folder}."
                )

    @contextmanager
    def claimed(self, config: TrainConfig, resume: bool) -> Iterator[None]:
        """Hold the folder against other trainers, and record the config."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is training in {self.folder}. Stop it first.") from None
        with lock:
            if not resume and self.config.exists():  # another run began while this one read its data
                self.require_unused()
            for leftover in self.folder.rglob(".*.partial"):
                leftover.unlink()
            write_json(self.config, {"version": FORMAT_VERSION, "config": config}, indent=2)
            yield


def find_checkpoint(source: str | Path) -> Path:
    """A checkpoint file itself, or a run's best checkpoint, or its last if it has not validated yet."""
    run = Run(source)
    for path in (run.folder, run.best, run.last):
        if path.is_file():
            return path
    raise InputError(f"{source} is neither a checkpoint nor a run that has saved one. Check the path.")
