"""R2R's and CVDN's annotation files, official and HAMT's, read into one kind of record."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from gela_core.errors import InputError, require_choice
from gela_core.reading import read_lines, read_records
from gela_envs.indoor.views import VIEW_HEADINGS, VIEWS
from gela_envs.text import TURN_BREAK

Task = Literal["r2r", "cvdn"]
Supervision = Literal["planner", "player", "trusted", "mixed"]

_Heading = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]  # the bounds only keep out NaN and infinity
_Route = Annotated[list[str], msgspec.Meta(min_length=1)]
_TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]
_SPLIT_ALIASES = {("r2r", "prevalent"): "prevalent_aug_train", ("cvdn", "test"): "test_cleaned"}


@dataclass(frozen=True)
class Annotation:
    """One episode, as its file gives it."""

    record: int  # its place in the file, from 1
    id: str
    scan: str
    heading_rad: float
    path: list[str]  # the reference path; only the start when there is no goal
    goals: list[str]
    text: str
    token_ids: list[int] | None


@dataclass(frozen=True)
class Source:
    """The file that a split is read from."""

    task: Task
    path: Path
    supervision: Supervision | None = None  # CVDN only: which route is the reference path
    dialogs: Path | None = None  # whole CVDN games, which "mixed" needs beside an official file

    @classmethod
    def find(cls, root: Path, task: Task, split: str, supervision: Supervision | None, encoded: bool) -> "Source":
        """Where a split has both an official file and HAMT's, `encoded` asks for the one with token ids."""
        folder = root / task.upper() / "annotations"
        splits = _splits(folder, task)
        if not splits:
            raise InputError(
                f"{folder} holds no annotation files. The data root must be the folder that holds "
                f"{task.upper()}/annotations and R2R/connectivity; see docs/data.md."
            )
        alias = _SPLIT_ALIASES.get((task, split))
        name = alias if split not in splits and alias in splits else split
        require_choice(f"split in {folder}:", name, sorted(splits))
        official, hamt = splits[name].get("official"), splits[name].get("hamt")
        if task == "r2r":
            if supervision:
                raise InputError("Only CVDN has a choice of supervision; leave it out for R2R.")
            return cls(task, hamt if hamt and (encoded or not official) else splits[name]["official"])
        supervision = supervision or ("trusted" if official else "mixed")
        require_choice("supervision", supervision, get_args(Supervision))
        if supervision == "mixed" and hamt:
            return cls(task, hamt, supervision)
        if not official:
            raise InputError(
                f"{hamt} is HAMT's file, which has no planner or player paths. "
                f"Use the supervision 'mixed', or put the official {name}.json beside it."
            )
        dialogs = root / "CVDN" / "dialogs" / official.name
        return cls(task, official, supervision, dialogs if supervision == "mixed" and dialogs.exists() else None)

    def read(self) -> Iterator[Annotation]:
        if not self.has_text:
            return _read_pretraining(self.path)
        return _read_r2r(self.path) if self.task == "r2r" else _read_cvdn(self)

    @property
    def has_text(self) -> bool:
        """HAMT's and GELA's pre-training files hold only token ids."""
        return self.path.suffix != ".jsonl"


def official_splits(root: Path, task: Task) -> list[str]:
    """Those with text, which leaves out pre-training's."""
    return [name for name in _splits(root / task.upper() / "annotations", task) if not name.startswith("pretrain/")]


def _splits(folder: Path, task: Task) -> dict[str, dict[str, Path]]:
    splits: dict[str, dict[str, Path]] = {}
    for path in sorted([*folder.glob("ndh/*.json"), *folder.glob("*.json")]):
        name = path.stem.removeprefix("R2R_") if task == "r2r" else path.stem
        kind = "hamt" if name.endswith("_enc") else "official"
        splits.setdefault(name.removesuffix("_enc"), {})[kind] = path
    if task == "r2r":
        splits |= {f"pretrain/{path.stem}": {"hamt": path} for path in folder.glob("pretrain/*.jsonl")}
    return splits


class _R2RPath(msgspec.Struct):
    path_id: int | str
    scan: str | int
    path: _Route
    heading: _Heading
    instructions: list[str]
    instr_encodings: list[_TokenIds] | None = None


def _read_r2r(path: Path) -> Iterator[Annotation]:
    for number, record in read_records(path, _R2RPath, "an R2R annotation file"):
        encodings = record.instr_encodings
        if encodings is not None and len(encodings) != len(record.instructions):
            raise InputError(
                f"{path}, record {number}: {len(record.instructions)} instructions but {len(encodings)} "
                "`instr_encodings`. Give one for each, or none."
            )
        for index, text in enumerate(record.instructions):
            yield Annotation(
                record=number,
                id=f"{record.path_id}_{index}",
                scan=str(record.scan),
                heading_rad=record.heading,
                path=record.path,
                goals=record.path[-1:],
                text=text.replace(TURN_BREAK, " "),
                token_ids=encodings[index] if encodings else None,
            )


class _PretrainingPath(msgspec.Struct):
    """The file's other fields follow from the graph."""

    scan: str | int
    path: _Route
    path_viewindex: Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=VIEWS)]], msgspec.Meta(min_length=1)]
    instr_ids: list[str | int]
    instr_encodings: list[_TokenIds]


def _read_pretraining(path: Path) -> Iterator[Annotation]:
    for number, line in read_lines(path, _PretrainingPath, "a pre-training file"):
        if len(line.instr_ids) != len(line.instr_encodings):
            raise InputError(f"{path}, line {number}: give one of `instr_encodings` for each of `instr_ids`.")
        heading = VIEW_HEADINGS.item(line.path_viewindex[0])
        for name, ids in zip(line.instr_ids, line.instr_encodings, strict=True):
            yield Annotation(number, str(name), str(line.scan), heading, line.path, line.path[-1:], "", ids)


class _Turn(msgspec.Struct):
    message: str


class _Start(msgspec.Struct):
    pano: str
    heading: _Heading


class _Dialog(msgspec.Struct):
    """A CVDN instance. The official schema and HAMT's each fill some of the optional fields."""

    scan: str | int
    target: str
    dialog_history: list[_Turn]
    start_pano: _Start | str
    end_panos: list[str] = []
    # official
    inst_idx: int | str | None = None
    game_idx: int | str | None = None
    nav_history: list[str] = []
    planner_path: list[str] = []
    player_path: list[str] = []
    # HAMT's
    instr_id: int | str | None = None
    start_heading: _Heading | None = None
    instr_encoding: _TokenIds | None = None
    nav_steps: list[str] = []
    nav_idx: int = 0


class _Game(msgspec.Struct):
    idx: int | str
    nav_steps: list[str]


def _read_cvdn(source: Source) -> Iterator[Annotation]:
    games = read_records(source.dialogs, _Game, "a file of whole CVDN games") if source.dialogs else ()
    human_routes = {str(game.idx): game.nav_steps for _, game in games}
    for number, record in read_records(source.path, _Dialog, "a CVDN annotation file"):
        where = f"{source.path}, record {number}"
        start, heading = record.start_pano, record.start_heading
        if isinstance(start, _Start):
            heading, start = start.heading, start.pano
        episode_id = record.instr_id if record.inst_idx is None else record.inst_idx
        if episode_id is None or heading is None:
            raise InputError(f"{where}: needs an `inst_idx` and a start heading. Mend the record.")
        path = _supervised_path(record, source.supervision, human_routes) if record.end_panos else [start]
        if not path and source.supervision == "mixed":
            raise InputError(
                f"{where}: 'mixed' supervision needs the human's whole route. Add HAMT's "
                f"{source.path.stem}_enc.json, or the games as CVDN/dialogs/{source.path.name}; or use 'trusted'."
            )
        if path[:1] != [start]:
            raise InputError(f"{where}: the {source.supervision} path must begin at {start}. Mend the record.")
        turns = [*(turn.message for turn in record.dialog_history), record.target]
        yield Annotation(
            record=number,
            id=str(episode_id),
            scan=str(record.scan),
            heading_rad=heading,
            path=path,
            goals=record.end_panos,
            text=TURN_BREAK.join(turn.replace(TURN_BREAK, " ") for turn in turns),
            token_ids=record.instr_encoding,
        )


def _supervised_path(record: _Dialog, supervision: Supervision | None, human_routes: dict[str, list[str]]) -> list[str]:
    if supervision == "mixed":
        if record.nav_steps:
            return record.nav_steps[record.nav_idx :]
        return human_routes.get(str(record.game_idx), [])[max(len(record.nav_history) - 1, 0) :]
    player_got_there = bool(record.planner_path) and record.planner_path[-1] in record.player_path[1:]
    if supervision == "player" or (supervision == "trusted" and player_got_there):
        return record.player_path
    return record.planner_path
