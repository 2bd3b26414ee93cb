"""The names of a run's files, for the packages that must know a run when they see one."""

from pathlib import Path

CONFIG = "config.json"
BEST = "best.safetensors"  # the policy that validated best
LAST = "last.safetensors"  # the latest, with all that resuming needs
PRETRAINED = "pretrained.safetensors"  # as pre-training left it
CHECKPOINTS = (BEST, LAST, PRETRAINED)
METRICS = "metrics.jsonl"  # the curves' figures
PROVENANCE = "provenance.json"
SPOKEN = "spoken.json"
PLAN = "sweep.json"
CURVES, STORE, EVALUATIONS = "tensorboard", "trajectories", "evaluations"  # folders

_OWN = (CONFIG, *CHECKPOINTS, METRICS, PROVENANCE, SPOKEN, PLAN, CURVES, STORE, EVALUATIONS)


def checkpoint_in(folder: Path) -> Path | None:
    """Returns a run's best checkpoint, or its last if it has not validated yet."""
    return next((folder / name for name in (BEST, LAST) if (folder / name).is_file()), None)


def run_that_owns(path: Path) -> Path | None:
    """Returns the run or sweep that has written this file, or may yet write it."""
    place = path.parent.resolve() / path.name
    for each in (place, *place.parents):
        if each.name in _OWN and is_run(each.parent):
            return each.parent
    return None


def is_run(folder: Path) -> bool:
    """Tells whether a folder is a run's or a sweep's."""
    if (folder / CONFIG).is_file() and checkpoint_in(folder):
        return True
    return (folder / PROVENANCE).is_file() or (folder / PLAN).is_file()
