"""Choosing part of a split: a fixed sample, some scenes, or the episodes that a file lists."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from gela_core.errors import InputError, require_choice
from gela_core.reading import read_json, starts_with, stem_of, text_lines
from gela_envs.contracts.world import World, no_such_episode

T = TypeVar("T")
_WHAT, _LIMIT_BYTES = "a list of episode ids", 100e6


def is_file(split: str) -> bool:
    """Whether a split is named by its own file, as R2R allows."""
    return stem_of(sample_apart(split)[0]) is not None


def sample_apart(split: str) -> tuple[str, str]:
    """Splits "train@500" into "train" and "@500". An @ in a file's path begins no sample."""
    name, suffix, rest = split.rpartition(".json")
    plain, sign, size = rest.partition("@")
    return name + suffix + plain, sign + size


def sample_size(split: str) -> int | None:
    """Returns the 500 of "train@500", or None if the split is no sample."""
    _, sampled, size = sample_apart(split)[1].partition("@")
    if sampled and not (size.isdecimal() and int(size) > 0):
        raise InputError(f"Bad split {split!r}. A sample is written like 'train@500'.")
    return int(size) if sampled else None


def fixed_sample(items: Sequence[T], size: int | None) -> list[T]:
    """Returns the first items after AerialVLN's fixed shuffle, so a smaller sample is part of a larger one."""
    shuffled = list(items)
    if size:
        random.Random(1).shuffle(shuffled)
    return shuffled[:size]


def chosen_ids(world: World, size: int | None, scenes: Collection[object] | None) -> list[str]:
    """Returns the episodes that are in both the sample and the scenes, in the world's order."""
    kept = sorted(fixed_sample(range(len(world.episode_ids)), size))
    if scenes is not None:
        found, wanted = list(map(str, world.episode_scenes.tolist())), set(map(str, scenes))
        for scene in sorted(wanted):
            require_choice(f"scene of {world.options.split}:", scene, sorted(set(found)))
        kept = [episode for episode in kept if found[episode] in wanted]
    return [world.episode_ids[episode] for episode in kept]


def listed_ids(listed: str | Path | Sequence[str], world: World) -> set[str]:
    """Returns the ids in a file or a list, which may spell them as result files do. The world must have each."""
    in_file = isinstance(listed, str | Path)
    names = read_episode_ids(Path(listed).expanduser()) if isinstance(listed, str | Path) else list(map(str, listed))
    known = {spelling: name for name in world.episode_ids for spelling in (world.options.task.result_id(name), name)}
    if not names:
        raise InputError(f"{listed if in_file else '`episode_ids`'} lists no episodes. Give one id at least.")
    for name in names:
        if name not in known:
            raise InputError(f"{listed}: " * in_file + str(no_such_episode(world.source, name[:80], world.episode_ids)))
    return {known[name] for name in names}


def read_episode_ids(path: Path) -> list[str]:
    """Reads a JSON array of ids, or one id on each line, where # begins a comment."""
    if starts_with(path, _WHAT, rb"\["):
        return list(map(str, read_json(path, list[str | int], _WHAT, _LIMIT_BYTES)))
    lines = (line.partition("#")[0].strip('\ufeff\xa0 \t",') for _, line in text_lines(path, _WHAT, _LIMIT_BYTES))
    return [line for line in lines if line]
