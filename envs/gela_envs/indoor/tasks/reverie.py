"""REVERIE (Qi et al., CVPR 2020): walk to an object that is out of sight, and name it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import msgspec
import numpy as np
from gymnasium import spaces

from gela_core.errors import InputError, require_between
from gela_core.reading import read_records
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import World
from gela_envs.indoor.data.annotations import Annotation, Heading, Instructed, Route, Source
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.objects.boxes import ANNOTATIONS, NEAR_M, BoxFiles, version_of
from gela_envs.indoor.objects.table import ObjectTable
from gela_envs.indoor.objects.world import WALK_SCORES, ObjectChoice, object_scores, with_objects
from gela_envs.indoor.tasks.base import IndoorTask, Result, SplitFiles, chosen_split, files_by_split, number_if_one
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules, drawn_goals
from gela_envs.indoor.world.walking import FOLLOW_REFERENCE, NEAREST_GOAL
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.scoring.outcomes import ROUTE_CAUSES, SUCCESS
from gela_envs.scoring.results import Attempt
from gela_envs.task import Rows, Sizes

_NO_OBJECT = -1  # in a result file, whose ids must be numbers
_WRONG_OBJECT = "wrong object"


@dataclass(frozen=True, kw_only=True)
class ReverieOptions(IndoorOptions):
    PATHS: ClassVar = {**IndoorOptions.PATHS, "object_features": ()}

    # Walk the reference path, the shortest way to the nearest goal, or as HAMT and DUET train, to one drawn at random.
    teacher: Literal["reference", "goal", "any_goal"] = "reference"  # type: ignore[assignment]
    object_features: str | Path | None = None  # HAMT's or DUET's HDF5 file; None offers the boxes, without features
    max_objects: int = 60  # so many of a viewpoint's are offered; none has more, and HAMT offers 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, 1000, max_objects=self.max_objects)


class _ReverieRecord(Instructed, kw_only=True):
    id: str | int | None = None
    scan: str | int
    path: Route
    heading: Heading
    object_id: int | str | None = msgspec.field(default=None, name="objId")  # the test split has none


class ReverieTask(IndoorTask):
    title = "REVERIE"
    Options = ReverieOptions
    causes: ClassVar = {_WRONG_OBJECT: "It ended in sight of the object, but named another or none."} | ROUTE_CAUSES
    result_keys = ("predObjId", "pred_objid")
    success_radius_m = 0.0
    # On version 1, as later papers quote them. Both divide by the reference's length.
    published: ClassVar = {
        "val_unseen": {
            "HAMT": {"osr": 36.84, "sr": 32.95, "spl_ref": 30.20},
            "DUET": {"osr": 51.07, "sr": 46.98, "spl_ref": 33.73, "rgs": 32.15, "rgspl_ref": 23.03},
        }
    }

    def built_in_annotations(self) -> Path:
        from gela_envs.indoor.houses.reverie import reverie_root  # slow to import

        return reverie_root()

    def splits(self, data: Path | None) -> list[str]:
        return list(_files(self.root(data) / "REVERIE" / "annotations"))

    def source(self, options: ReverieOptions, encoded: bool) -> Source:
        folder = self.root(options.data) / "REVERIE" / "annotations"
        files = _files(folder)
        path = files[chosen_split(folder, files, options.split)].preferring(encoded)
        boxes = self.boxes(options.data, path)
        return Source(path, partial(_read, path, boxes), ("reverie", boxes.version), boxes.paths, lists_goals=True)

    def boxes(self, data: str | Path | None, annotations: Path) -> BoxFiles:
        """Return the boxes that go with an annotation file."""
        return BoxFiles(self.root(data), version_of(annotations))

    def published_scores(self, split: str, data: str | Path | None) -> Rows:
        """Returns version 1's scores. Version 2 has other episodes and goals, so it has none."""
        rows = super().published_scores(split, data)
        files = _files(self.root(data) / "REVERIE" / "annotations").get(split) if rows else None
        return {} if files and self.boxes(data, files.preferring(encoded=False)).version == 2 else rows

    def rules(self, options: ReverieOptions, dataset: Dataset) -> Rules:
        targets = partial(drawn_goals if options.teacher == "any_goal" else _goals_in_sight, dataset)
        return Rules(WALK_SCORES, goal_sets=True, teacher_targets=targets)

    def open(self, options: ReverieOptions, agents: int, rank: int) -> World:  # type: ignore[override]
        world = cast(IndoorWorld, super().open(options, agents, rank))
        if options.object_features is None:
            table = ObjectTable.of_boxes(self.boxes(options.data, world.dataset.path), world.dataset.scans)
        else:
            table = ObjectTable.of_file(Path(options.object_features).expanduser())
            _require_every_scan(table, world.dataset, options.object_features)
        return ObjectChoice(world, table, options.max_objects)

    def observation_space(self, sizes: Sizes) -> spaces.Dict:
        if sizes.object_width and sizes.feature_rows:
            raise InputError("A policy that reads object features is served with whole observations. Drop --features.")
        return with_objects(super().observation_space(sizes), sizes.objects, sizes.object_width)

    def result_record(self, walk: Trajectory) -> dict[str, Any]:
        named = walk.answer["object"]
        return super().result_record(walk) | {"predObjId": _NO_OBJECT if named is None else number_if_one(named)}

    def judged(self, walked: Attempt, result: Result, dataset: Dataset) -> Attempt:
        given = result.pred_objid if result.object_id is None else result.object_id
        named = str(given).removesuffix(".0" * isinstance(given, float))  # a table with gaps turns ids into floats
        scores = object_scores(walked.metrics, named == dataset.targets[dataset.find(walked.episode_id)])
        return walked._replace(metrics=scores, answer={"object": None if named in ("None", str(_NO_OBJECT)) else named})

    def outcome(self, world: Any, attempt: Attempt) -> str:
        found = super().outcome(world, attempt)
        return _WRONG_OBJECT if found == SUCCESS and not attempt.metrics["rgs"] else found


REVERIE = ReverieTask()


def _goals_in_sight(dataset: Dataset, episodes: np.ndarray, _seeds: np.ndarray) -> np.ndarray:
    """Follows the reference, or takes the shortest way where it ends out of the object's sight, as a few paths do."""
    references, goals = dataset.episodes.references, dataset.episodes.goals
    return np.where([references.row(n)[-1] in goals.row(n) for n in episodes], FOLLOW_REFERENCE, NEAREST_GOAL)


def _files(folder: Path) -> dict[str, SplitFiles]:
    """Returns each split's files, but for those with XLM-R's ids, which have the same episodes."""
    return files_by_split(folder, prefix="REVERIE_(?!.*_enc_xlmr)")


def _read(path: Path, boxes: BoxFiles, scans: Callable[[str], Building]) -> Iterator[Annotation]:
    """Yields a file's episodes, whose goals are the viewpoints from which the object is visible and near."""
    visible = cache(boxes.of)
    for number, each in read_records(path, _ReverieRecord, ANNOTATIONS):
        where, scan, goals = f"{path}, record {number}", str(each.scan), []
        each.require_benchmark(where, "REVERIE")
        if target := "" if each.object_id is None else str(each.object_id):
            try:
                included = scans(scan).nodes
                goals = [name for name, objects in visible(scan).items() if target in objects and name in included]
                if not goals:
                    raise InputError(
                        f"{boxes.place} shows object {target} nowhere within {NEAR_M:.0f} m of it. "
                        "Use the boxes of this version."
                    )
                boxes.require_near(scans(scan), target, goals)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
        for name, text, ids in each.episodes(where, each.id):
            yield Annotation(number, name, scan, each.heading, each.path, goals, text, ids, target)


def _require_every_scan(table: ObjectTable, dataset: Dataset, path: str | Path) -> None:
    """Refuses a file that has no object in a whole building. A single viewpoint may well have none."""
    counts = np.add.reduceat(table.runs(dataset.panorama_keys)[1], dataset.graph.first_row[:-1])
    if not counts.all():
        raise InputError(f"{path} has no objects in scan {dataset.scans[counts.argmin()]}. Use a file that covers it.")
