"""Flights that people made, as AerialVLN's episode files.

They are divided 6 : 1 : 1 : 2, with unseen scenes kept apart and every scenario in every split.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from gela_core import InputError
from gela_core.files import write_json
from gela_envs.aerial.actions import STOP, poses_along
from gela_envs.aerial.records import reference_rows, unlabelled_record
from gela_envs.aerial.world.options import BUILT_IN_MARK
from gela_sim_bridge.pose import Pose
from gela_tools.flights.drafts import Draft

SHARES = {"train": 0.6, "val_seen": 0.1, "val_unseen": 0.1, "test": 0.2}
_TRIES = 2000

Scene = list[str]  # its flights


def episode_record(name: str, flight: str, scene: int, text: str, start: Pose, moves: Sequence[int]) -> dict[str, Any]:
    """Returns a flight as a record of an episode file, whose goal is where the moves end."""
    poses = poses_along(start, moves)
    return unlabelled_record(name, flight, scene, text, start) | {
        "goals": [{"position": poses[-1].position}],
        "reference_path": reference_rows(poses),
        "actions": [*moves, STOP],
    }


def write_episodes(path: Path, records: Iterable[dict[str, Any]], built_in: bool) -> None:
    """Writes an episode file. A folder of flights in the built-in cities is marked, so it needs no other simulator."""
    write_json(path, {"episodes": list(records)})
    if built_in:
        (path.parent / BUILT_IN_MARK).touch()


def split_flights(drafts: Mapping[str, Draft], seed: int) -> dict[str, list[str]]:
    """Returns the flights of each split. Whole scenes go to val_unseen and test, so the shares are approximate."""
    scenes: dict[str, dict[int, Scene]] = defaultdict(lambda: defaultdict(list))
    scenarios: dict[int, str] = {}
    for name, draft in drafts.items():
        if scenarios.setdefault(draft.scene, draft.scenario) != draft.scenario:
            raise InputError(
                f"Scene {draft.scene} is {scenarios[draft.scene]!r}, but in {name} {draft.scenario!r}. Mend it."
            )
        scenes[draft.scenario][draft.scene].append(name)
    rng, splits = Random(seed), {name: list[str]() for name in SHARES}
    for scenario, some in sorted(scenes.items()):
        if len(some) < 3 or max(map(len, some.values())) < 2:
            raise InputError(
                f"The scenario {scenario!r} cannot be in every split. It needs described flights in three scenes, "
                "and two in one of them. Add some, or merge it with another."
            )
        for name, flights in _divide(list(some.values()), rng).items():
            splits[name] += flights
    return splits


def write_splits(out: Path, drafts: Mapping[str, Draft], splits: Mapping[str, list[str]]) -> None:
    """Writes an episode file for each split. The test split keeps its goals: take them out before you publish it."""
    if len(kinds := {draft.built_in for draft in drafts.values()}) > 1:
        raise InputError("Some flights are in the built-in cities, and some are not. Keep them in two folders.")
    for split, names in splits.items():
        records = (
            episode_record(f"{name}_{number}", name, drafts[name].scene, text, drafts[name].start, drafts[name].moves)
            for name in sorted(names)
            for number, text in enumerate(drafts[name].instructions)
        )
        write_episodes(out / f"{split}.json", records, True in kinds)


def _divide(scenes: list[Scene], rng: Random) -> dict[str, list[str]]:
    total = sum(map(len, scenes))
    trials = (_draw(scenes, total, rng) for _ in range(_TRIES))
    return min(trials, key=lambda trial: sum((len(trial[name]) / total - share) ** 2 for name, share in SHARES.items()))


def _draw(scenes: list[Scene], total: int, rng: Random) -> dict[str, list[str]]:
    kept = rng.choice([scene for scene in scenes if len(scene) > 1])  # it can give to both train and val_seen
    others = rng.sample([scene for scene in scenes if scene is not kept], len(scenes) - 1)
    unseen, seen = {"val_unseen": [*others.pop()], "test": [*others.pop()]}, [kept]
    for scene in others:
        needy = (name for name in unseen if len(unseen[name]) + len(scene) / 2 <= SHARES[name] * total)
        if name := next(needy, None):
            unseen[name] += scene
        else:
            seen.append(scene)
    spare = [name for scene in seen for name in rng.sample(scene, len(scene) - 1)]  # every seen scene is in train
    held = set(rng.sample(spare, min(max(round(sum(map(len, seen)) / 7), 1), len(spare))))
    return {"train": [name for scene in seen for name in scene if name not in held], "val_seen": sorted(held), **unseen}
