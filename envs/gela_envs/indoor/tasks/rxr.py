"""Room-Across-Room (Ku et al., EMNLP 2020): long instructions in English, Hindi and Telugu."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from gela_core import InputError
from gela_core.files import write_lines
from gela_core.reading import read_lines, read_records, starts_with
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.indoor.data.annotations import Annotation, BenchmarkFields, Heading, Route, Source
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.tasks.base import WHAT, IndoorTask, Result, chosen_split, number_if_one
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules, as_named
from gela_envs.language.hub import XLM_R
from gela_envs.language.vocabulary import TURN_BREAK, Vocabulary
from gela_envs.scoring.results import Attempt, require_whole_split

_FILE = re.compile(r"(?:rxr_)?(?P<split>[^.].*?)(?:_guide)?(?:_enc(?:_xlmr)?)?(?i:\.jsonl(?:\.gz)?)")


@dataclass(frozen=True, kw_only=True)
class RxrOptions(IndoorOptions):
    SCORING = (*IndoorOptions.SCORING, "languages")

    languages: tuple[str, ...] = ()  # only these, such as "hi", "te", "en" or "en-US"; none is all


class _RxrLine(BenchmarkFields, kw_only=True):
    """A line of a guide file. HAMT's files add XLM-R's ids, which are not read, since the text gives the same."""

    instruction_id: int | str
    scan: str | int
    path: Route
    heading: Heading
    instruction: str
    language: str
    path_id: int | str | None = None  # the test splits have none


class _Submitted(Result, kw_only=True):
    """A record of a result file. The leaderboard has the last two fields, and HAMT `instr_id` and `trajectory`."""

    trajectory: list[list[str | float | None] | str] = msgspec.field(default_factory=list)
    instruction_id: int | str | None = None
    path: list[str] = msgspec.field(default_factory=list)


class RxrTask(IndoorTask):
    title = "RxR"
    Options = RxrOptions
    defaults: ClassVar = {"max_tokens": 250, "max_steps": 20}
    headline = "ndtw"
    tokenizer = XLM_R
    result_keys = ("instruction_id",)

    def built_in_annotations(self) -> Path:
        from gela_envs.indoor.houses.rxr import rxr_root  # slow to import

        return rxr_root()

    def splits(self, data: Path | None) -> list[str]:
        return list(_files(self.root(data) / "RxR" / "annotations"))

    def source(self, options: RxrOptions, encoded: bool) -> Source:
        folder = self.root(options.data) / "RxR" / "annotations"
        files = _files(folder)
        path = files[chosen_split(folder, files, options.split, {"test": "test_standard_public"})]
        return Source(path, lambda _: _read(path, options.languages), ("rxr", sorted(options.languages)))

    def rules(self, options: RxrOptions, dataset: Dataset) -> Rules:
        return Rules(as_named("ndtw", "sdtw", "cls", "tl", "ne", "sr", "osr", "spl", "spl_ref"))

    def corpus_vocabulary(self, options: RxrOptions) -> Vocabulary:
        return Vocabulary.from_corpus(self.texts(options), marks=True)

    def result_id(self, episode_id: str) -> str:
        return episode_id.rpartition("_")[2]

    def result_record(self, walk: Trajectory) -> dict[str, Any]:
        instruction_id = number_if_one(self.result_id(walk.episode_id))
        return {"instruction_id": instruction_id, "path": [row[0] for row in walk.route]}

    def write_results(self, path: Path, options: RxrOptions, trajectories: Iterable[Trajectory]) -> None:
        write_lines(path, map(self.result_record, trajectories))

    def result_records(self, path: Path, dataset: Dataset) -> Iterator[tuple[int, Result]]:
        """Yields the leaderboard's records or HAMT's, from JSON Lines or from an array."""
        names = {self.result_id(name): name for name in dataset.ids}
        read = read_records if starts_with(path, WHAT, rb"\[") else read_lines
        for number, record in read(path, _Submitted, WHAT):
            given = record.instr_id if record.instruction_id is None else record.instruction_id
            walk = record.trajectory or [*record.path]
            yield number, Result(walk, names.get(str(given), given), midstop=record.midstop)

    def read_results(self, path: Path, options: RxrOptions, partial: bool = False) -> list[Attempt]:
        """Scores a result file. With `languages`, its episodes in other languages are passed over."""
        if not options.languages:
            return super().read_results(path, options, partial)
        wanted = dict.fromkeys(self.dataset(options).ids)
        every = super().read_results(path, options.changed(languages=()), partial=True)
        attempts = {each.episode_id: each for each in every if each.episode_id in wanted}
        require_whole_split(path, attempts, list(wanted), partial)
        return list(attempts.values())


RXR = RxrTask()


def _files(folder: Path) -> dict[str, Path]:
    """Returns each split's file, the official one if there are several. The followers' files hold no instructions."""
    paths = sorted(folder.glob("*"), key=lambda path: ("_enc" not in path.name, path), reverse=True)
    found: dict[str, Path] = {}
    for path in paths:
        if (name := _FILE.fullmatch(path.name)) and not name["split"].endswith("_follower"):
            found.setdefault(name["split"], path)
    return dict(sorted(found.items()))


def _read(path: Path, languages: tuple[str, ...]) -> Iterator[Annotation]:
    wanted, known = {each.lower() for each in languages}, set[str]()
    for number, line in read_lines(path, _RxrLine, "an RxR guide file"):
        line.require_benchmark(f"{path}, line {number}", "RxR")
        tags = {line.language.lower(), line.language.lower().partition("-")[0]}
        known |= tags
        if not wanted or wanted & tags:
            name = str(line.instruction_id) if line.path_id is None else f"{line.path_id}_{line.instruction_id}"
            text = line.instruction.replace(TURN_BREAK, " ")
            yield Annotation(number, name, str(line.scan), line.heading, line.path, line.path[-1:], text, None)
    if known and (absent := wanted - known):
        raise InputError(
            f"{path} has no instruction in {min(absent)!r}. Its languages are: {', '.join(sorted(known))}."
        )
