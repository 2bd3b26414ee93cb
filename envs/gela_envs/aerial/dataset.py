"""AerialVLN's episode files: checked and compiled once, then memory-mapped by every process."""

import hashlib
import logging
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from gela_core.cache import cached, save_arrays
from gela_core.errors import InputError, require_choice
from gela_core.files import absolute
from gela_core.identity.digests import file_digest
from gela_core.reading import decode_records, file_of, files_by_stem, read_json
from gela_envs.aerial.actions import ACTIONS, STOP
from gela_envs.aerial.cities import built_in_folder
from gela_envs.splits.ragged import Ragged, RaggedBuilder, Strings
from gela_envs.splits.split import Split
from gela_envs.splits.subsets import fixed_sample, sample_size
from gela_sim_bridge.maps.scene import is_scene
from gela_sim_bridge.pose import Pose

_LAYOUT_VERSION = 4
_WHAT = "an AerialVLN episode file"
_Number = Annotated[float, msgspec.Meta(ge=-1e7, le=1e7)]  # the bounds only keep out NaN and infinity
_Point = tuple[_Number, _Number, _Number]
_Row = tuple[_Number, _Number, _Number, _Number, _Number, _Number]
MOST_ROWS = 20_000  # nDTW compares each with every step
_warn_once = cache(logging.getLogger(__name__).warning)


class _EpisodeFile(msgspec.Struct):
    episodes: list[msgspec.Raw]


class _Instruction(msgspec.Struct):
    instruction_text: str


class _GoalRecord(msgspec.Struct):
    position: _Point


class _EpisodeRecord(msgspec.Struct):
    episode_id: str | int
    scene_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    instruction: _Instruction
    start_position: _Point
    start_rotation: tuple[_Number, _Number, _Number, _Number]  # w, x, y, z
    trajectory_id: str | int = ""
    goals: list[_GoalRecord] | None = None
    reference_path: Annotated[list[_Row], msgspec.Meta(max_length=MOST_ROWS)] | None = None
    actions: list[Annotated[int, msgspec.Meta(ge=0, lt=ACTIONS)]] | None = None
    waypoints: Annotated[list[_Point], msgspec.Meta(max_length=MOST_ROWS)] | None = None


class Flight(NamedTuple):
    """An episode without its words."""

    scene: int
    start: Pose
    goal: tuple[float, ...]  # x, y, z; the start in a split without goals
    reference: np.ndarray  # (rows, 4) poses
    actions: np.ndarray  # as recorded, or none
    waypoints: np.ndarray = np.empty((0, 3))  # the corners of the streets that it follows, if it has any

    @property
    def actions_fit(self) -> bool:
        """Whether there is one for each row, and the last alone is STOP."""
        return np.flatnonzero(self.actions == STOP).tolist() == [len(self.reference) - 1] == [len(self.actions) - 1]


class AerialDataset(Split):
    """One split. `data` is the folder that holds `{split}.json`, or None for the built-in cities.

    "train@500" is the original's name for its fixed sample of 500. People's words are varied as they are, so in a
    folder of theirs "varied_train" is "train".
    """

    def __init__(self, data: str | Path | None, split: str, scenes: tuple[int, ...] | None = None) -> None:
        name, limit = split.partition("@")[0], sample_size(split)
        self.built_in, self.reopening = data is None, (type(self), (data and absolute(data), split, scenes))
        self.folder = built_in_folder(name) if data is None else Path(data).expanduser()
        splits = splits_in(self.folder)
        if not splits:
            raise InputError(f"{self.folder} holds no episode files. Give the folder of train.json; see docs/data.md.")
        if name not in splits and name.removeprefix("varied_") in splits:
            name = name.removeprefix("varied_")
        require_choice(f"split in {self.folder}:", name, splits)
        self.name, path = name, file_of(self.folder, name)
        key = (_LAYOUT_VERSION, file_digest(path), limit, scenes)
        super().__init__(path, cached("flights", key, lambda folder: _compile(path, limit, scenes, folder)))
        self.scenes: np.ndarray = self._arrays["scenes"]
        self.flights: np.ndarray = self._arrays["flights"]  # episodes that differ only in words share a number
        self.trajectory_ids = Strings(Ragged.named("trajectory_ids", self._arrays))
        self.references, self.actions = (Ragged.named(name, self._arrays) for name in ("references", "actions"))
        self.waypoints = Ragged.named("waypoints", self._arrays)
        # For each episode, the rule that it breaks, if any. The original checks none, and it can still be flown.
        self.oddities = Strings(Ragged.named("oddities", self._arrays))
        if odd := np.count_nonzero(np.diff(self._arrays["oddities_starts"])):
            _warn_once(f"{path}: {odd:,} episode(s) are odd, but can be flown. `gela data validate` lists them.")

    @property
    def first_episodes(self) -> list[int]:
        """The first episode of each flight, in the flights' order."""
        return np.unique(self.flights, return_index=True)[1].tolist()

    def flight(self, episode: int) -> Flight:
        number = self.flights[episode]
        ends = self._arrays["starts_and_goals"][episode].tolist()
        reference = self.references.row(number).reshape(-1, 4)
        return Flight(
            scene=int(self.scenes[episode]),
            start=Pose(*ends[:4]),
            goal=tuple(ends[4:]),
            reference=reference,
            actions=self.actions.row(number),
            waypoints=self.waypoints.row(number).reshape(-1, 3),
        )


def splits_in(folder: Path) -> list[str]:
    """Returns the names of a folder's splits. A pilot's results and a scene's description are no splits."""
    others = ("results", "scene") if is_scene(folder) else ("results",)
    return [stem for stem in files_by_stem(folder) if stem not in others]


def _read(path: Path, limit: int | None, scenes: tuple[int, ...] | None) -> Iterator[tuple[int, _EpisodeRecord]]:
    records = list(enumerate(read_json(path, _EpisodeFile, _WHAT).episodes, start=1))
    for number, episode in decode_records(path, fixed_sample(records, limit), _EpisodeRecord, _WHAT):
        if scenes is None or episode.scene_id in scenes:
            yield number, episode


def _compile(path: Path, limit: int | None, scenes: tuple[int, ...] | None, folder: Path) -> None:
    rows = {name: RaggedBuilder("B") for name in ("ids", "texts", "trajectory_ids", "actions", "oddities")}
    rows |= {name: RaggedBuilder("d") for name in ("references", "waypoints")}
    columns: dict[str, list] = {"scenes": [], "flights": [], "starts_and_goals": []}
    records: dict[str, int] = {}  # by episode id
    flights: dict[bytes, int] = {}
    labelled: dict[bool, int] = {}  # a record of each kind
    for number, episode in _read(path, limit, scenes):
        name, start = str(episode.episode_id), Pose.of(episode.start_position, episode.start_rotation)
        reference, has_goal = episode.reference_path or [], bool(episode.goals and episode.reference_path)
        labelled.setdefault(has_goal, number)
        fault, oddity = None, _oddity(episode)
        if name in records:
            name, oddity = f"{name}~{number}", f"record {records[name]} has the same id, so this one is renamed"
        if not any(episode.start_rotation):
            fault = "`start_rotation` is all zeros, which is no direction"
        if len(labelled) > 1:
            fault = f"of it and record {labelled[not has_goal]}, only one has `goals` and `reference_path`"
        if fault:
            raise InputError(f"{path}, record {number} (episode {name}): {fault}. Mend the record, or remove it.")
        records[name] = number
        ends = [*start, *(episode.goals[0].position if episode.goals else start.position)]
        flown = [episode.scene_id, ends, reference, episode.actions, episode.waypoints]
        digest = hashlib.sha256(msgspec.msgpack.encode(flown)).digest()
        if digest not in flights:
            flights[digest] = len(flights)
            rows["references"].append(value for row in reference for value in (*row[:3], row[5]))
            rows["actions"].append(episode.actions or ())
            rows["waypoints"].append(value for point in episode.waypoints or () for value in point)
        for column, value in zip(columns.values(), (episode.scene_id, flights[digest], ends), strict=True):
            column.append(value)
        rows["oddities"].append(oddity.encode())
        rows["ids"].append(name.encode())
        rows["texts"].append(episode.instruction.instruction_text.encode())
        rows["trajectory_ids"].append(str(episode.trajectory_id).encode())
    if not records:
        raise InputError(f"{path} has no episodes{f' in scenes {scenes}' if scenes else ''}. Choose others.")
    arrays = {key: array for name, builder in rows.items() for key, array in builder.arrays(name).items()}
    columns["labelled"] = list(labelled)
    save_arrays(folder, arrays | {name: np.array(column) for name, column in columns.items()})


def _oddity(episode: _EpisodeRecord) -> str:
    reference, actions = episode.reference_path, episode.actions
    if abs(math.hypot(*episode.start_rotation) - 1) > 0.05:
        return "`start_rotation` is not a unit quaternion"
    if reference and math.dist(reference[0][:3], episode.start_position) > 1:
        return "`reference_path` does not begin at `start_position`"
    if reference and actions and len(actions) != len(reference):
        return f"it has {len(actions)} `actions` but {len(reference)} rows of `reference_path`"
    if reference and actions and (actions[-1] != STOP or STOP in actions[:-1]):
        return "`actions` should end in 0 (STOP), and hold no other"
    return ""
