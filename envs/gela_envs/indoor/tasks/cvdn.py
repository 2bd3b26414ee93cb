"""Cooperative Vision-and-Dialog Navigation (Thomason et al., CoRL 2019): its official files, and HAMT's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import msgspec
import numpy as np

from gela_core.errors import InputError, require_choice
from gela_core.reading import file_of, read_records, stem_of
from gela_core.seeds import random_below
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.indoor.data.annotations import Annotation, BenchmarkFields, Heading, Source, TokenIds
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.tasks.base import IndoorTask, SplitFiles, chosen_split, files_by_split, number_if_one
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules, as_named, drawn_goals
from gela_envs.indoor.world.walking import FOLLOW_REFERENCE
from gela_envs.language.vocabulary import TURN_BREAK

Supervision = Literal["planner", "player", "trusted", "mixed"]

# HAMT's success is being in the goal room. The official one is ending near the reference's end.
_BY_GOAL_ROOM = {"gp": "gp", "tl": "tl", "sr_ref": "in_goals", "osr_ref": "ever_in_goals", "spl_ref": "goal_spl"}
_BY_REFERENCE = as_named("ne", "sr", "osr", "spl", "ndtw")


@dataclass(frozen=True, kw_only=True)
class CvdnOptions(IndoorOptions):
    SCORING = (*IndoorOptions.SCORING, "supervision")

    # Which route is the reference path, which SR and SPL are judged by. None: "trusted", or "mixed" with HAMT's files.
    supervision: Supervision | None = None


class CvdnTask(IndoorTask):
    title = "CVDN"
    Options = CvdnOptions
    defaults: ClassVar = {"max_tokens": 100, "max_steps": 30}
    headline = "gp"
    keeps_text_end = True
    success_metrics = ("sr", "sr_ref")
    result_keys = ("inst_idx",)
    published: ClassVar = {
        "val_seen": {"HAMT": {"gp": 6.91}, "GELA": {"gp": 8.57}},
        "val_unseen": {"HAMT": {"gp": 5.13}, "GELA": {"gp": 5.86}},
    }

    def splits(self, data: Path | None) -> list[str]:
        return list(_files(self.root(data) / "CVDN" / "annotations"))

    def source(self, options: CvdnOptions, encoded: bool) -> Source:
        folder = self.root(options.data) / "CVDN" / "annotations"
        files = _files(folder)
        name = chosen_split(folder, files, options.split, {"test": "test_cleaned"})
        official, hamts = files[name]
        supervision = options.supervision or ("trusted" if official else "mixed")
        require_choice("supervision", supervision, get_args(Supervision))
        path = hamts if supervision == "mixed" and hamts else official
        if not path:
            raise InputError(
                f"{hamts} is HAMT's file, which has no planner or player paths. "
                f"Use the supervision 'mixed', or put the official {name}.json beside it."
            )
        games = file_of(folder.with_name("dialogs"), name)  # "mixed" needs them beside an official file
        others = (games,) if supervision == "mixed" and path == official and games.exists() else ()
        return Source(
            path, lambda _: _read(path, supervision, *others), ("cvdn", supervision), others, lists_goals=True
        )

    def rules(self, options: CvdnOptions, dataset: Dataset) -> Rules:
        if "mixed" not in dataset.source.settings:
            return Rules(_BY_GOAL_ROOM | _BY_REFERENCE, goal_sets=True)
        # There is then no one reference path to judge success by.
        return Rules(_BY_GOAL_ROOM, goal_sets=True, teacher_targets=partial(_mixed_targets, dataset))

    def result_record(self, walk: Trajectory) -> dict[str, Any]:
        return {"inst_idx": number_if_one(walk.episode_id), "trajectory": walk.route}

    def narrated(self, instruction: str) -> str:
        dialog, _, target = instruction.rpartition("\n")
        return f"Find the room that has this: {target}" + f"\nYour dialog with a guide so far:\n{dialog}" * bool(dialog)

    def path_of(self, episode_id: str) -> str:
        return episode_id


CVDN = CvdnTask()


def _mixed_targets(dataset: Dataset, episodes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Returns HAMT's targets: half the time the human's route, and else the shortest way to any one goal."""
    return np.where(random_below(2, seeds, 1), FOLLOW_REFERENCE, drawn_goals(dataset, episodes, seeds))


def _files(folder: Path) -> dict[str, SplitFiles]:
    return files_by_split(folder / "ndh", folder)


class _DialogTurn(msgspec.Struct):
    message: str


class _StartPano(msgspec.Struct):
    pano: str
    heading: Heading


class _Dialog(BenchmarkFields, kw_only=True):
    """A CVDN instance. The official schema and HAMT's each fill some of the optional fields."""

    scan: str | int
    target: str
    dialog_history: list[_DialogTurn]
    start_pano: _StartPano | str
    end_panos: list[str] = msgspec.field(default_factory=list)
    # official
    inst_idx: int | str | None = None
    game_idx: int | str | None = None
    nav_history: list[str] = msgspec.field(default_factory=list)
    planner_path: list[str] = msgspec.field(default_factory=list)
    player_path: list[str] = msgspec.field(default_factory=list)
    # HAMT's
    instr_id: int | str | None = None
    start_heading: Heading | None = None
    instr_encoding: TokenIds | None = None
    nav_steps: list[str] = msgspec.field(default_factory=list)
    nav_idx: int = 0


class _Game(msgspec.Struct):
    idx: int | str
    nav_steps: list[str]


def _read(path: Path, supervision: Supervision, dialogs: Path | None = None) -> Iterator[Annotation]:
    games = read_records(dialogs, _Game, "a file of whole CVDN games") if dialogs else ()
    human_routes = {str(game.idx): game.nav_steps for _, game in games}
    for number, record in read_records(path, _Dialog, "a CVDN annotation file"):
        where = f"{path}, record {number}"
        record.require_benchmark(where, "CVDN")
        start, heading = record.start_pano, record.start_heading
        if isinstance(start, _StartPano):
            heading, start = start.heading, start.pano
        episode_id = record.instr_id if record.inst_idx is None else record.inst_idx
        if episode_id is None or heading is None:
            raise InputError(f"{where}: needs an `inst_idx` and a start heading. Mend the record.")
        route = _supervised_path(record, supervision, human_routes) if record.end_panos else [start]
        if not route and supervision == "mixed":
            raise InputError(
                f"{where}: 'mixed' supervision needs the human's whole route. Add HAMT's "
                f"{stem_of(path.name)}_enc.json, or the games as CVDN/dialogs/{path.name}; or use 'trusted'."
            )
        if route[:1] != [start]:
            raise InputError(f"{where}: the {supervision} path must begin at {start}. Mend the record.")
        turns = [*(turn.message for turn in record.dialog_history), record.target]
        yield Annotation(
            record=number,
            id=str(episode_id),
            scan=str(record.scan),
            heading_rad=heading,
            path=route,
            goals=record.end_panos,
            text=TURN_BREAK.join(turn.replace(TURN_BREAK, " ") for turn in turns),
            token_ids=record.instr_encoding,
        )


def _supervised_path(record: _Dialog, supervision: Supervision, human_routes: dict[str, list[str]]) -> list[str]:
    if supervision == "mixed":
        if record.nav_steps:
            return record.nav_steps[record.nav_idx :]
        return human_routes.get(str(record.game_idx), [])[max(len(record.nav_history) - 1, 0) :]
    player_got_there = bool(record.planner_path) and record.planner_path[-1] in record.player_path[1:]
    if supervision == "player" or (supervision == "trusted" and player_got_there):
        return record.player_path
    return record.planner_path
