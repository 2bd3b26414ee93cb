"""Any dataset: validate, stats."""

from json import dumps
from pathlib import Path

from gela_core import InputError
from gela_core.files import replacing, require_writable
from gela_envs.aerial.actions import after
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.gel import GelLabels
from gela_envs.indoor.options import IndoorOptions
from gela_envs.summary import summarise
from gela_envs.tasks import Task, split_names
from gela_envs.text import SPECIAL_TOKENS, Vocabulary
from gela_sim_bridge.pose import Pose
from gela_tools.plots import sunburst as draw_sunburst


def validate(
    task: Task,
    data: Path | None = None,
    splits: tuple[str, ...] = (),
    features: str = "none",
    labels: Path | None = None,
    tokenizer: str | None = None,
) -> int:
    """Check every record of a dataset, and that its unseen scenes are not in train. The exit code is 1 on a fault.

    Args:
        task: The task.
        data: Its folder. By default, the built-in world.
        splits: By default, all that it has.
        features: Indoors: a file that must cover every viewpoint.
        labels: A folder of {split}_gel.jsonl, to check too.
        tokenizer: For those: a model's name or a vocab.txt. By default, the data's own.
    """
    scenes, failed = dict[str, set](), False
    for split in splits or split_names(task, data):
        try:
            if task == "aerial":
                dataset: Dataset | AerialDataset = AerialDataset(data, split)
                _require_flyable(dataset)
            else:
                file = _labels_file(labels, split)
                words = tokenizer if file else Vocabulary(SPECIAL_TOKENS)
                world = IndoorOptions(task, data, split, features, tokenizer=words).open()
                dataset = world.dataset
                if file:
                    GelLabels(file, world)
            scenes[split] = set(dataset.scenes.tolist() if isinstance(dataset, AerialDataset) else dataset.scans)
            print(f"ok      {split}: {len(dataset.ids):,} episodes")
        except InputError as error:
            print(f"failed  {split}: {error}")
            failed = True
    for split in scenes.keys() & {"val_unseen", "test"}:
        if shared := scenes[split] & scenes.get("train", set()):
            print(f"failed  {split}: scene {min(shared)} is in train too. Keep unseen scenes apart.")
            failed = True
    return int(failed)


def stats(
    task: Task,
    data: Path | None = None,
    splits: tuple[str, ...] = (),
    labels: Path | None = None,
    sunburst: Path | None = None,
    json: bool = False,
) -> None:
    """Count a dataset's scenes, paths, instructions and labels, and describe its paths and actions.

    Args:
        task: The task.
        data: Its folder. By default, the built-in world.
        splits: By default, all that it has.
        labels: A folder of {split}_gel.jsonl. By default, the data's own if it has one.
        sunburst: Draw the instructions' first four words in this SVG file.
        json: Print one JSON object.
    """
    if sunburst:
        require_writable(sunburst)
    found, texts = {}, list[str]()
    for split in splits or split_names(task, data):
        dataset = AerialDataset(data, split) if task == "aerial" else Dataset(task, data, split)
        own = dataset.path.parent / "pretrain" if task == "r2r" else None
        found[split] = summarise(dataset, _labels_file(labels or own, split))
        texts += dataset.texts if sunburst else ()
    if sunburst:
        with replacing(sunburst) as scratch:
            scratch.write_text(draw_sunburst(texts), encoding="utf-8")
    print(dumps(found) if json else "\n\n".join(map(_described, found, found.values())))


def _labels_file(folder: Path | None, split: str) -> Path | None:
    return path if folder and (path := folder / f"{split}_gel.jsonl").exists() else None


def _require_flyable(dataset: Dataset | AerialDataset) -> None:
    """That each recorded action leads to the next row of the reference path."""
    assert isinstance(dataset, AerialDataset)
    for episode in dataset.first_episodes:
        flight = dataset.flight(episode)
        poses = [Pose(*row) for row in flight.reference.tolist()]
        for step, (pose, action, later) in enumerate(zip(poses, flight.actions.tolist(), poses[1:], strict=False)):
            if not after(pose, action).near(later, 0.5, 0.05):
                raise InputError(
                    f"{dataset.path}, episode {dataset.ids[episode]}: action {step} does not lead to the next row of "
                    "`reference_path`. Mend the record."
                )


def _described(split: str, summary: dict) -> str:
    lines = [f"{split}: " + ", ".join(f"{value:,} {name}" for name, value in summary.items() if isinstance(value, int))]
    for name, values in summary.items():
        if isinstance(values, dict):
            shown = (f"{key} {value:{'.1%' if name == 'actions' else '.1f'}}" for key, value in values.items())
            lines.append(f"  {name:<10}{', '.join(shown)}")
    return "\n".join(lines)
