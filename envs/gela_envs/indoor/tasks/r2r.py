"""Room-to-Room (Anderson et al., CVPR 2018): its official files, HAMT's, and those for pre-training."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, cast, get_args

import msgspec

from gela_core import InputError
from gela_core.reading import file_of, files_by_stem, read_lines, read_records
from gela_envs.contracts.landmarks import LabelRequest, Landmarks
from gela_envs.contracts.world import World
from gela_envs.indoor.data.annotations import Annotation, BenchmarkFields, Heading, Instructed, Route, Source, TokenIds
from gela_envs.indoor.data.views import VIEW_HEADINGS, VIEWS
from gela_envs.indoor.labels import Evidence
from gela_envs.indoor.labels.gel import GelLabels, count_labels
from gela_envs.indoor.tasks.base import IndoorTask, SplitFiles, chosen_split, files_by_split
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.splits.subsets import is_file

_PRETRAINING, _GEL_R2R = "pretrain", "GELR2R"  # folders among the annotations; GELA's authors use the second
_WHAT = "an R2R annotation file"


class R2RTask(IndoorTask):
    title = "R2R"
    # GELA's tables 2 to 4. HAMT's and GELA's SPL is `spl_ref`.
    published: ClassVar = {
        "val_seen": {
            "HAMT": {"tl": 11.15, "ne": 2.51, "sr": 76, "spl_ref": 72},
            "GELA, smo features": {"tl": 11.19, "ne": 2.39, "sr": 76, "spl_ref": 73},
        },
        "val_unseen": {
            "HAMT": {"tl": 11.46, "ne": 2.29, "sr": 65.7, "spl_ref": 60.9},
            "GELA": {"tl": 11.75, "ne": 3.33, "sr": 69.2, "spl_ref": 63.4},
            "GELA, st features": {"tl": 11.56, "ne": 3.26, "sr": 69.3, "spl_ref": 64.2},
            "GELA, smo features": {"tl": 11.73, "ne": 3.11, "sr": 71.1, "spl_ref": 65.0},
        },
    }

    def folder(self, data: str | Path | None) -> Path:
        return self.root(data) / "R2R" / "annotations"

    def files(self, data: str | Path | None) -> dict[str, SplitFiles]:
        """Returns the files of each split that has text, which leaves out pre-training's."""
        return files_by_split(self.folder(data), prefix="(?:R2R_)?")

    def splits(self, data: Path | None) -> list[str]:
        return list(self.files(data))

    def source(self, options: IndoorOptions, encoded: bool) -> Source:
        if is_file(options.split):
            return file_source(own_file(options.split), "R2R")
        folder, files = self.folder(options.data), self.files(options.data)
        lines = files_by_stem(folder / _GEL_R2R, ".jsonl") | files_by_stem(folder / _PRETRAINING, ".jsonl")
        only_ids = {f"{_PRETRAINING}/{stem}": path for stem, path in lines.items()}
        name = chosen_split(folder, files | only_ids, options.split, {"prevalent": "prevalent_aug_train"})
        if name in only_ids:
            return Source(only_ids[name], lambda _: _read_pretraining(only_ids[name]), ("r2r",), has_text=False)
        return file_source(files[name].preferring(encoded), "R2R")

    def landmarks(self, world: IndoorWorld, request: LabelRequest) -> Landmarks:
        if request.source in get_args(Evidence):
            from gela_envs.indoor.labels.labeller import made_labels  # slow to import

            return GelLabels(made_labels(world, cast(Evidence, request.source), request), world, request.kind)
        path = self._label_file(world.options, request.source)
        if not path.is_file():
            raise InputError(
                f"{path} does not exist. Put GEL-R2R's file there, make one with `gela data ground`, "
                "or give 'captions', 'views' or 'objects' as the labels."
            )
        return GelLabels(path, world, request.kind)

    def validate(self, options: IndoorOptions, labels: Path | None = None) -> World:
        if not (labels and self._label_file(options, labels).exists()):
            return super().validate(options)
        world = cast(IndoorWorld, options.listing())
        GelLabels(self._label_file(options, labels), world)  # reading it checks it
        return world

    def summarise(self, options: IndoorOptions, labels: Path | None = None) -> dict[str, Any]:
        path = self._label_file(options, labels)
        return super().summarise(options) | (count_labels(path) if path.exists() else {})

    def _label_file(self, options: IndoorOptions, folder: str | Path | None) -> Path:
        name = options.split.removeprefix(f"{_PRETRAINING}/").removesuffix("_gel")
        usual = [self.folder(options.data) / within for within in (_PRETRAINING, _GEL_R2R)]
        paths = [file_of(each, name, "_gel.jsonl") for each in ([Path(folder).expanduser()] if folder else usual)]
        return next((path for path in paths if path.exists()), paths[0])


R2R = R2RTask()


class R2RPath(msgspec.Struct, omit_defaults=True):
    path_id: int | str
    scan: str | int
    path: Route
    heading: Heading
    instructions: list[str]
    instr_encodings: list[TokenIds] | None = None
    distance: Any = None  # in metres; it is written, but never read


class _R2RRecord(Instructed, kw_only=True):
    path_id: int | str | None = None
    scan: str | int
    path: Route
    heading: Heading


def own_file(split: str) -> Path:
    """Return the file of a split that is named by its path."""
    path = Path(split).expanduser()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a file in R2R's format, or a split's name.")
    return path


def file_source(path: Path, benchmark: str) -> Source:
    """Return the split in a file of R2R's format, which has a record for each path, or for each instruction."""
    return Source(path, lambda _: _episodes(path, _records(path, benchmark)), ("r2r", benchmark))


def _records(path: Path, benchmark: str) -> Iterator[tuple[int, _R2RRecord]]:
    for number, record in read_records(path, _R2RRecord, _WHAT):
        record.require_benchmark(f"{path}, record {number}", benchmark)
        yield number, record


def read_paths(path: Path) -> Iterator[tuple[int, R2RPath]]:
    """Returns a file's paths. A flat file's records are gathered by the path's id, which begins an `instr_id`."""
    paths: dict[object, tuple[int, R2RPath]] = {}
    for number, each in _records(path, "R2R"):
        path_id = str(each.instr_id).rsplit("_", 1)[0] if each.path_id is None else each.path_id
        key = number if each.instr_id is None else (path_id, each.scan, each.heading, *each.path)
        _, whole = paths.setdefault(key, (number, R2RPath(path_id, each.scan, each.path, each.heading, [])))
        whole.instructions += [text for _, text, _ in each.episodes(f"{path}, record {number}", each.path_id)]
    return iter(paths.values())


def episodes_of(path: Path, paths: Iterable[tuple[int, R2RPath]]) -> Iterator[Annotation]:
    records = ((number, msgspec.convert(each, _R2RRecord, from_attributes=True)) for number, each in paths)
    return _episodes(path, records)


def _episodes(path: Path, records: Iterable[tuple[int, _R2RRecord]]) -> Iterator[Annotation]:
    for number, each in records:
        for name, text, ids in each.episodes(f"{path}, record {number}", each.path_id):
            yield Annotation(number, name, str(each.scan), each.heading, each.path, each.path[-1:], text, ids)


class _PretrainingPath(BenchmarkFields, kw_only=True):
    """A line of a pre-training file. Its other fields follow from the graph."""

    scan: str | int
    path: Route
    path_viewindex: Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=VIEWS)]], msgspec.Meta(min_length=1)]
    instr_ids: list[str | int]
    instr_encodings: list[TokenIds]


def _read_pretraining(path: Path) -> Iterator[Annotation]:
    for number, line in read_lines(path, _PretrainingPath, "a pre-training file"):
        line.require_benchmark(f"{path}, line {number}", "R2R")
        if len(line.instr_ids) != len(line.instr_encodings):
            raise InputError(f"{path}, line {number}: give one of `instr_encodings` for each of `instr_ids`.")
        heading = VIEW_HEADINGS.item(line.path_viewindex[0])
        for name, ids in zip(line.instr_ids, line.instr_encodings, strict=True):
            yield Annotation(number, str(name), str(line.scan), heading, line.path, line.path[-1:], "", ids)
