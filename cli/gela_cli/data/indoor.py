"""Labels for R2R that people make, and the built-in houses as files."""

import shutil
import sys
from pathlib import Path

from gela_core.errors import InputError, require_choice
from gela_core.files import replacing, require_new, write_json, write_lines
from gela_core.progress import tracked
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.houses import VOCABULARY_FILE, built_in_root
from gela_envs.indoor.houses.scenery import built_in_scans, described_root, write_skyboxes
from gela_envs.indoor.labels.gel import count_labels
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.indoor.tasks.r4r import joined
from gela_envs.indoor.tasks.reverie import REVERIE
from gela_envs.indoor.tasks.rxr import RXR
from gela_envs.language.hub import BERT
from gela_envs.language.vocabulary import Vocabulary
from gela_tools.label_studio.annotations import StudioLabels
from gela_tools.label_studio.tasks import CONFIG, read_sub_instructions, studio_tasks


def houses(out: Path, skyboxes: tuple[str, ...] = ()) -> None:
    """Write the built-in houses as a data folder, with their features, true labels, object boxes and captions.

    Args:
        out: A new folder.
        skyboxes: Also render these houses, such as house-100, into scans/.
    """
    require_new(out)
    for scan in skyboxes:
        require_choice("house", scan, built_in_scans())
    for root in (built_in_root(), described_root()):
        shutil.copytree(root, out, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    for task in (REVERIE, RXR):
        shutil.copytree(task.root(None) / task.title, out / task.title)
    for scan in tracked(skyboxes, "skyboxes"):
        write_skyboxes(out / "scans", scan)
    print(out)


def r4r(out: Path, data: Path, split: str = "val_unseen") -> None:
    """Write a split of R4R for other programs, with the ids that --task r4r gives it. gela-nav needs no such file.

    Args:
        out: The file to write, such as R4R_val_unseen.json.
        data: The folder that holds R2R/.
        split: R2R's split to join.
    """
    require_new(out)
    (dataset := R2R.read_split(data, split)).require_goals()
    buildings = dict(zip(dataset.scans, dataset.buildings, strict=True))
    write_json(out, records := list(joined(dataset.path, buildings.__getitem__)))
    print(f"{len(records):,} paths with {sum(len(each.instructions) for each in records):,} instructions: {out}")


def export_tasks(
    scans: Path,
    out: Path,
    data: Path | None = None,
    split: str = "train",
    only: tuple[str, ...] = (),
    sub_instructions: Path | None = None,
    width: int = 2048,
) -> None:
    """Write R2R's panoramas as Label Studio tasks, with the next move marked, and their labelling config.

    Args:
        scans: The folder that holds {scan}/matterport_skybox_images.
        out: A new folder for tasks.json, config.xml and images/.
        data: The folder that holds R2R/. By default, the built-in houses.
        split: Any that has goals.
        only: Export only these scans.
        sub_instructions: Fine-Grained R2R's file for the split, to show each viewpoint's part of the instruction.
        width: Of a panorama, in pixels.
    """
    require_new(out)
    if not (64 <= width <= 8192 and width % 2 == 0):
        raise InputError(f"--width must be even, and from 64 to 8192, not {width}.")
    (dataset := R2R.read_split(data, split)).require_goals()
    for scan in only:
        require_choice(f"scan of {split}:", scan, dataset.scans)
    episodes = [each for each in range(len(dataset.ids)) if not only or dataset.building_of(each).scan in only]
    parts = read_sub_instructions(sub_instructions) if sub_instructions else {}
    tasks = list(tracked(studio_tasks(dataset, episodes, scans, out, width, parts), "tasks"))
    with replacing(out / "config.xml") as scratch:
        scratch.write_text(CONFIG, encoding="utf-8")
    write_json(out / "tasks.json", tasks)
    print(f"{len(tasks):,} tasks for {len(episodes):,} instructions: {out}")


def import_labels(
    export: Path, /, out: Path, data: Path | None = None, split: str = "train", tokenizer: str | None = None
) -> None:
    """Turn Label Studio's JSON export into a GEL-R2R file. What breaks the paper's rules is listed and left out.

    Args:
        export: Of the tasks that `gela data export-tasks` wrote.
        out: The file to write. Training looks for {split}_gel.jsonl in the folder --pretrain.labels.
        data: The folder that holds R2R/. By default, the built-in houses.
        split: The one that was exported.
        tokenizer: A model's name or a vocab.txt. By default BERT's, or the built-in houses' own.
    """
    require_new(out)
    labels = StudioLabels(export, dataset := R2R.read_split(data, split))
    for record, label, rule in labels.breaches:
        print(f"{export}, record {record}, {label}: {rule}.", file=sys.stderr)
    if not (lines := list(labels.lines(label_vocabulary(tokenizer, data, dataset)))):
        raise InputError(f"{export} has no label that keeps the rules. Label some tasks, and export them as JSON.")
    write_lines(out, lines)
    phrases, boxes = count_labels(out).values()
    print(f"{phrases:,} phrases with {boxes:,} boxes; {len(labels.breaches):,} label(s) left out: {out}")


def label_vocabulary(tokenizer: str | None, data: Path | None, dataset: Dataset) -> Vocabulary:
    vocabulary = Vocabulary.load(tokenizer or (BERT if data else dataset.root / VOCABULARY_FILE))
    if not vocabulary.is_bert:
        raise InputError(f"{tokenizer} is one of AerialVLN's vocabularies. Give one like BERT's.")
    return vocabulary
