"""Any dataset: validate, stats."""

from json import dumps
from pathlib import Path

from gela_cli import flags
from gela_core import InputError
from gela_core.files import replacing
from gela_core.outputs import DRAWING, require_replaceable
from gela_envs import Task, find_task
from gela_tools.plots import sunburst as draw_sunburst


def validate(
    task: str,
    data: Path | None = None,
    splits: tuple[str, ...] = (),
    features: str = "none",
    labels: Path | None = None,
    tokenizer: str | None = None,
    object_features: str | None = None,
    *,
    options: flags.MoreOptions = None,
) -> int:
    """Check every record of a dataset, and that its unseen scenes are not in train. The exit code is 1 on a fault.

    Args:
        task: r2r, cvdn, reverie, r4r, rxr, aerial, map2seq or my.module:NAME.
        data: Its folder. By default, the built-in world.
        splits: By default, all that it has.
        features: Indoors: a file that must cover every viewpoint.
        labels: A folder of {split}_gel.jsonl, to check too.
        tokenizer: For those: a model's name or a vocab.txt. By default, the data's own.
        object_features: In REVERIE: a file that must cover every building.
    """
    chosen = find_task(task)
    scenes: dict[str, set] = {}
    failed = False
    options = chosen.options(data=data, object_features=object_features, **flags.given(options))
    options = options.changed(features=features, tokenizer=tokenizer)
    for split in splits or _split_names(chosen, data):
        try:
            world = chosen.validate(options.changed(split=split), labels)
            scenes[split] = set(world.episode_scenes.tolist())
            print(f"ok      {split}: {len(world.episode_ids):,} episodes")
        except InputError as error:
            print(f"failed  {split}: {error}")
            failed = True
    for split in (name for name in scenes if name in ("val_unseen", "test") or name.startswith("test_")):
        shared = scenes[split] & scenes.get("train", set())
        if shared and not options.has_one_scene:
            print(f"failed  {split}: scene {min(shared)} is in train too. Keep unseen scenes apart.")
            failed = True
    return int(failed)


def stats(
    task: str,
    data: Path | None = None,
    splits: tuple[str, ...] = (),
    labels: Path | None = None,
    sunburst: Path | None = None,
    json: bool = False,
    *,
    options: flags.MoreOptions = None,
) -> None:
    """Count a dataset's scenes, paths, instructions and labels, and describe its paths and actions.

    Args:
        task: r2r, cvdn, reverie, r4r, rxr, aerial, map2seq or my.module:NAME.
        data: Its folder. By default, the built-in world.
        splits: By default, all that it has.
        labels: A folder of {split}_gel.jsonl. By default, the data's own if it has one.
        sunburst: Draw the instructions' first four words in this SVG file.
        json: Print one JSON object.
    """
    if sunburst:
        require_replaceable(sunburst, DRAWING)
    chosen = find_task(task)
    found = {}
    texts: list[str] = []
    for split in splits or _split_names(chosen, data):
        of_split = chosen.options(data=data, split=split, **flags.given(options))
        found[split] = chosen.summarise(of_split, labels)
        texts += chosen.texts(of_split) if sunburst else ()
    if sunburst:
        with replacing(sunburst) as scratch:
            scratch.write_text(draw_sunburst(texts), encoding="utf-8")
    print(dumps(found) if json else "\n\n".join(map(_described, found, found.values())))


def _split_names(task: Task, data: Path | None) -> list[str]:
    if not (names := task.splits(data)):
        raise InputError(f"{data} holds no splits of {task.name}. See docs/data.md for where they go.")
    return sorted(names, key=lambda name: name.startswith("test"))


def _described(split: str, summary: dict) -> str:
    lines = [f"{split}: " + ", ".join(f"{value:,} {name}" for name, value in summary.items() if isinstance(value, int))]
    for name, values in summary.items():
        if isinstance(values, dict):
            shown = (f"{key} {value:{'.1%' if name == 'actions' else '.1f'}}" for key, value in values.items())
            lines.append(f"  {name:<10}{', '.join(shown)}")
    return "\n".join(lines)
