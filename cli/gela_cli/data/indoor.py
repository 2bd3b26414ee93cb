"""The verbs that make indoor data: the built-in houses as files, R4R, people's labels, and a speaker's episodes."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

from gela_core.errors import InputError, require_at_least, require_choice
from gela_core.files import replacing, require_new, write_json, write_lines
from gela_core.progress import tracked
from gela_core.settings import without_none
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


def speak(
    out: Path,
    data: Path | None = None,
    features: str | None = None,
    split: str = "train",
    paths: int | None = None,
    steps: int | None = None,
    temperature: float | None = None,
    follower: str | None = None,
    least_ndtw: float | None = None,
    word_vectors: str | None = None,
    held_out_scenes: int = 0,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Teach a speaker a split's instructions, and have it describe new paths in the same buildings.

    Args:
        out: The file to write, in R2R's format. `gela train --extra-split` takes it.
        data: The folder that holds R2R/. By default, the built-in houses.
        features: What the speaker sees, as in training.
        split: A training split.
        paths: How many to describe. By default 30,000, or all that there are.
        steps: Of the speaker's training. By default 1,500.
        temperature: Of its words; lower is surer and less varied. By default 0.4.
        follower: A run or a checkpoint. Only the episodes that it can follow are kept.
        least_ndtw: Of the follower's walk, for an episode to be kept. By default 0.7.
        word_vectors: The sentence encoder that made the features, if one did. By default the follower's.
        held_out_scenes: Leave out the buildings that a run with this validation setting holds out.
        seed: For the paths, the speaker's weights and its words.
        device: auto, cpu, cuda or cuda:N.
    """
    from gela_agent.devices import choose_device
    from gela_training.data import speaking
    from gela_training.data.collector import Collector
    from gela_training.data.splits import Pool
    from gela_training.runs.checkpoints import open_policy

    require_new(out)
    require_at_least(0, seed=seed, held_out_scenes=held_out_scenes)
    if out.suffix != ".json":
        raise InputError(f"{out} could not be given as a split. Give --out a name that ends in .json.")
    given = without_none({"paths": paths, "steps": steps, "temperature": temperature, "least_ndtw": least_ndtw})
    config = speaking.SpeakerConfig(**given)
    speaking.require_speakable(options := R2R.options(data=data, features=features, split=split, observation="indices"))
    pool, judge = Pool.without_held_out(options, held_out_scenes), None
    with closing(Collector(None)) as collector:
        if follower:
            policy = open_policy(follower, device)
            policy.attach(world := policy.interface.applied_to(options).listing())
            judge = speaking.Follower(policy, world.options, collector)
            word_vectors = word_vectors or getattr(policy.config, "word_vectors", None)
        kept, described = speaking.speak(pool, config, word_vectors, judge, choose_device(device), seed)
    write_json(out, kept)
    print(f"Kept {len(kept):,} of {described:,} new episodes: {out}")


def label_vocabulary(tokenizer: str | None, data: Path | None, dataset: Dataset) -> Vocabulary:
    vocabulary = Vocabulary.load(tokenizer or (BERT if data else dataset.root / VOCABULARY_FILE))
    if not vocabulary.is_bert:
        raise InputError(f"{tokenizer} is one of AerialVLN's vocabularies. Give one like BERT's.")
    return vocabulary
