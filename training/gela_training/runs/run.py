"""A run's folder: its config, checkpoints, curves and stored trajectories."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from gela_agent.checkpoint import read_notes, updates_of
from gela_core import InputError, run_files
from gela_core.cache import cache_folder
from gela_core.files import LOCK, exclusively, write_json
from gela_core.identity.digests import Inputs, Stamp
from gela_core.identity.provenance import read_starts, record_start
from gela_core.reading import read_own
from gela_training.config import record
from gela_training.config.places import moved_along, placeless, without_paths
from gela_training.config.train import TrainConfig
from gela_training.runs.logs import read_curves
from gela_training.runs.mirror import RunMirror, is_uri, local_copy

_PARTIAL = ".*.partial"
_LARGEST_COPY_BYTES = 5e9  # that S3 makes

# These say only where and how fast a run is made.
RUNNING_SETTINGS = {"envs", "agents", "policy_server", "learners", "device", "replay_threads", "micro_batch_tokens"}
RUNNING_SETTINGS |= {"compile", "save_every_s", "wandb"}
# Besides the stages and how a simulator is run. Any other change would give the saved work another meaning.
_FREE_ON_RESUME = RUNNING_SETTINGS | {"data", "simulator", "eyes", "precision"}


class _RunRecord(msgspec.Struct):
    version: int
    config: dict[str, Any]


class Run:
    """A run at a URI is worked on in a local folder, and copied there at every save."""

    def __init__(self, folder: str | Path) -> None:
        self._mirror = RunMirror(str(folder)) if is_uri(folder) else None
        self.folder = self._mirror.work_folder() if self._mirror else Path(folder).expanduser()
        self.location = str(folder) if self._mirror else str(self.folder.absolute())
        self.config = self.folder / run_files.CONFIG
        self.best = self.folder / run_files.BEST
        self.last = self.folder / run_files.LAST
        self.pretrained = self.folder / run_files.PRETRAINED
        self.curves = self.folder / run_files.CURVES
        self.metrics = self.folder / run_files.METRICS
        self.provenance = self.folder / run_files.PROVENANCE
        self.store = self.folder / run_files.STORE
        self.stop_request = self.folder / ".stop"  # from the driver to a learner in another process
        self._published: dict[Path, object] = {}

    @property
    def exists(self) -> bool:
        return self.config.name in self._mirror.files() if self._mirror else self.config.is_file()

    @property
    def finished(self) -> bool:
        """Whether it has made all its updates, and validated the last."""
        steps_made, validation_due = self.progress()
        if validation_due or not steps_made:
            return False
        return all(steps_made.get(name, 0) >= stage.steps for name, stage in self.read_config().active_stages.items())

    def progress(self) -> tuple[dict[str, int], bool]:
        """Returns the updates that each stage has made, and whether a validation is due."""
        last = local_copy(self.location, self.last.name)
        notes = read_notes(last) if last else {}
        return notes.get("steps", {}), notes.get("validation_due", False)

    def read_config(self, own_stages: bool = True) -> TrainConfig:
        """A run is scored without its `own_stages`, so a user's need not be installed there."""
        path = (self._mirror and self._mirror.fetched([self.config.name])) or self.config
        if self._mirror and not path.exists():
            raise InputError(f"There is no run at {self.location}. Check the URI.")
        stored = read_own(path, _RunRecord, "run's config", record.VERSION)
        try:
            return record.from_record(moved_along(stored.config, self.folder), stored.version, own_stages)
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: {error}. Check that this is a run's config.") from None

    def read_curves(self) -> dict[str, list[tuple[int, float]]]:
        if not self._mirror:
            return read_curves(self.curves)
        with tempfile.TemporaryDirectory() as folder:
            for name in map(Path, self._mirror.files()):
                if name.parent.name == self.curves.name:
                    self._mirror.download(name.as_posix(), Path(folder) / name.name)
            return read_curves(Path(folder))

    @contextmanager
    def evaluations(self) -> Iterator[Path]:
        """Yields the folder for its evaluations' journals. A run that cannot be written to keeps them in the cache."""
        if not self._mirror:
            writable = self.exists and os.access(self.folder, os.W_OK)
            yield (self.folder if writable else cache_folder("evaluations", self.location)) / run_files.EVALUATIONS
            return
        folder = self._mirror.copies("evaluations") / run_files.EVALUATIONS
        for name in map(Path, self._mirror.files()):
            if name.parent.name == folder.name and not (folder / name.name).exists():
                self._mirror.download(name.as_posix(), folder / name.name)
        before = set(map(Stamp.of, folder.glob("[!.]*")))
        yield folder
        for path in folder.glob("[!.]*") if self.exists else ():
            if Stamp.of(path) not in before:
                with suppress(OSError):  # they are only kept to save time
                    self._mirror.upload(path, f"{folder.name}/{path.name}", atomic=True)

    def require_unused(self, advice: str = "Pass --resume to continue it, or choose another --out.") -> None:
        if self._mirror and self._mirror.files():
            raise InputError(f"{self.location} already exists. {advice}")
        # A run that was killed before it wrote its config has left nothing else.
        ours = {self.folder / LOCK, *self.folder.glob(_PARTIAL)}
        if self.folder.exists() and (not self.folder.is_dir() or set(self.folder.iterdir()) - ours):
            raise InputError(f"{self.folder} already exists. {advice}")

    def _require_same_rounds(self, stored: TrainConfig, config: TrainConfig) -> None:
        """Stages find their rounds in the store by counting those of the stages before them."""
        before = {name: getattr(stage, "rounds", 0) for name, stage in stored.active_stages.items()}
        steps_made, _ = self.progress()
        begun = [name for name, rounds in before.items() if rounds and steps_made.get(name)]
        for name in begun[:-1]:
            if getattr(config.active_stages.get(name), "rounds", 0) != before[name]:
                raise InputError(f"{begun[-1]} already has rounds in the store, so those of {name} cannot change.")

    def require_resumable(self, config: TrainConfig) -> None:
        """Refuses a config that changes what must stay as the run began."""
        stored = self.read_config()
        if not stored.eyes.like(config.eyes):
            raise InputError(f"The frame encoder cannot change on resume. Give the `eyes` that {self.config} has.")
        own_features = _stored_features(config)
        if any(own_features.get(name, path) != path for name, path in _stored_features(stored).items()):
            raise InputError(f"Stored episodes point into the features of {self.config}, so those cannot change.")
        self._require_same_rounds(stored, config)
        free = _FREE_ON_RESUME | (config.flight_options - {"scenes"})
        before = placeless(stored)
        for name, value in placeless(config).items():
            if name not in free and before.get(name) != value:
                raise InputError(
                    f"`{name}` differs from {self.config}, and cannot change on resume. Give it as the run has it, or "
                    f"start a new run with --init {self.folder}."
                )

    @contextmanager
    def claimed(
        self, config: TrainConfig, resume: bool, files: Iterable[Path], inputs: Inputs, command: str | None
    ) -> Iterator[None]:
        """Hold the folder against other trainers, and record the config, what it reads and the command."""
        with exclusively(self.folder):
            if not resume and self.config.exists():  # another run began while this one read its data
                self.require_unused()
            for leftover in (*self.folder.rglob(_PARTIAL), self.stop_request):
                leftover.unlink(missing_ok=True)
            write_json(self.config, _RunRecord(record.VERSION, record.to_record(config)), indent=2)
            record_start(self.provenance, files, inputs, command, "" if self._mirror else self.location)
            self._upload()
            try:
                yield
            except Exception:
                if not resume and not self._holds_work(config):
                    self._clear()
                raise
            if self._mirror:
                try:
                    self._require_ours()
                    self._upload()
                except OSError as error:
                    kept = f"The run is in {self.folder}, and --resume uploads it."
                    raise OSError(f"Cannot write {self.location} ({error}). {kept}") from None
                shutil.rmtree(self.folder)

    def _holds_work(self, config: TrainConfig) -> bool:
        """Tells whether the run has made an update, or flights that a simulator took long over."""
        flown = any(path.stat().st_size for path in self.store.glob("*.msgpack"))
        external = config.world_options.external_simulator
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        saved = self.best.exists() or self.pretrained.exists() or (self.last.exists() and updates_of(self.last) > 0)
        return (flown and external) or logged or saved

    def _clear(self) -> None:
        """Empties the folder again, so that a run which never got going does not block the next try."""
        with suppress(OSError):  # the error that ended it is the one to report
            for path in set(self.folder.iterdir()) - {self.folder / LOCK}:
                remove = shutil.rmtree if path.is_dir() else Path.unlink
                remove(path)
            if self._mirror:
                self._mirror.delete()

    def restore(self) -> None:
        """Bring a run back from its URI, unless this machine's copy has come further."""
        if not self._mirror:
            return
        with exclusively(self.folder):
            files, theirs = self._mirror.files(), self._mirror.fetched([self.last.name])
            if self.last.exists() and (theirs is None or updates_of(self.last) > updates_of(theirs)):
                return
            for stale in set(self._files()) - {self.folder / name for name in files}:
                stale.unlink()
            for name in sorted(files, key=lambda name: name == self.last.name):
                self._mirror.download(name, self.folder / name)
                self._published[self.folder / name] = Stamp.of(self.folder / name)

    def publish(self) -> None:
        """Copy what has changed to the run's URI, if it has one. A failure waits for the next save."""
        try:
            self._require_ours()
            self._upload()
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s now (%s). Training goes on.", self.location, error)

    def _require_ours(self) -> None:
        """Nothing can lock a URI. So of two processes that train into one, the earlier stops before it overwrites."""
        if not self._mirror:
            return
        with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError):
            copy = Path(folder, self.provenance.name)
            self._mirror.download(copy.name, copy)
            theirs, ours = read_starts(copy), read_starts(self.provenance)
            if theirs != ours[: len(theirs)]:
                raise InputError(
                    f"Another process has begun to train into {self.location}, so this one stops. Its own work is in "
                    f"{self.folder}: move that folder elsewhere to keep it, or delete it."
                )

    def _upload(self) -> None:
        """Uploads rounds first and the last checkpoint last, so the run can be resumed wherever this breaks off."""
        if not self._mirror:
            return
        sizes = {name: each.size for name, each in self._mirror.files().items()}
        for path in sorted(self._files(), key=lambda path: (path == self.last, path.suffix != ".msgpack", path)):
            name = path.relative_to(self.folder).as_posix()
            stamp = Stamp.of(path)
            is_round = path.suffix == ".msgpack"
            is_in_use = not is_round or f"{name.removesuffix('msgpack')}json" in sizes  # a round needs its index
            is_there = is_round and is_in_use and sizes.get(name) == stamp.size
            if self._published.setdefault(path, stamp if is_there else None) != stamp:
                self._mirror.upload(path, name, atomic=is_in_use and stamp.size < _LARGEST_COPY_BYTES)
                self._published[path] = stamp

    def _files(self) -> list[Path]:
        return [path for path in self.folder.rglob("[!.]*") if path.is_file()]


def _stored_features(config: TrainConfig) -> dict[str, str | None]:
    """Returns the feature file, if it has its own, of each stage that may have filled the store, and of the store."""
    features = {}
    for name, stage in config.named_stages.items():
        if stage.uses_store or name == "imitation":
            features[name] = without_paths(stage.features)
        if stage.uses_store and stage.steps:
            features["store"] = features[name]
    return features


def find_checkpoint(source: str | Path) -> Path:
    """Returns a checkpoint file itself, or a run's best checkpoint, or its last if it has not validated yet."""
    run = Run(source)
    if is_uri(source):
        found = RunMirror(str(source)).fetched([".", run_files.BEST, run_files.LAST])
    else:
        found = run.folder if run.folder.is_file() else run_files.checkpoint_in(run.folder)
    if found is None and (run.folder / run_files.PLAN).is_file():
        example = next((path.parent for path in sorted(run.folder.rglob(run.config.name))), "a seed's folder")
        raise InputError(f"{source} holds several runs. Name one, such as {example}; or use `gela table {source}`.")
    if found is None:
        raise InputError(f"{source} is neither a checkpoint nor a run that has saved one. Check the path.")
    return found
