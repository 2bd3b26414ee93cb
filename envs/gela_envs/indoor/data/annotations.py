"""The one kind of record that every indoor task's files are read into, and finding those files."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from gela_core.errors import InputError, require_choice
from gela_core.reading import files_by_stem
from gela_envs.indoor.data.benchmarks import BenchmarkFields
from gela_envs.indoor.data.graph import Building
from gela_envs.language.vocabulary import TURN_BREAK

Heading = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]  # the bounds only keep out NaN and infinity
Route = Annotated[list[str], msgspec.Meta(min_length=1)]
TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]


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
    target: str = ""  # the id of an object to name


@dataclass(frozen=True)
class Source:
    """Where a split is read from, and how."""

    path: Path
    read: Callable[[Callable[[str], Building]], Iterator[Annotation]]  # it is given a way to get a scan's building
    settings: tuple[object, ...]  # all but files that the episodes depend on
    other_files: tuple[Path, ...] = ()
    has_text: bool = True  # HAMT's and GELA's pre-training files hold only token ids
    lists_goals: bool = False  # else the goal is a path's end, and a split whose paths are only starts has none


class SplitFiles(NamedTuple):
    official: Path | None = None
    encoded: Path | None = None  # HAMT's, with token ids

    def preferring(self, encoded: bool) -> Path:
        path = self.encoded if self.encoded and (encoded or not self.official) else self.official
        assert path is not None
        return path


def files_by_split(*folders: Path, prefix: str = "") -> dict[str, SplitFiles]:
    """Of files named {prefix}{split}.json and {prefix}{split}_enc.json. `prefix` is a pattern."""
    splits: dict[str, SplitFiles] = {}
    for path, stem in sorted((path, stem) for folder in folders for stem, path in files_by_stem(folder).items()):
        if found := re.fullmatch(f"{prefix}(?P<split>.+?)(?P<encoded>_enc)?", stem):
            name, kind = found["split"], "encoded" if found["encoded"] else "official"
            splits[name] = splits.get(name, SplitFiles())._replace(**{kind: path})
    return splits


def chosen_split(folder: Path, splits: Mapping[str, object], split: str, aliases: Mapping[str, str] = {}) -> str:
    """The name under which a folder has a split."""
    if not splits:
        raise InputError(
            f"{folder} holds no annotation files. The data root must be the folder that holds "
            f"{folder.parent.name}/annotations and R2R/connectivity; see docs/data.md."
        )
    name = aliases[split] if split not in splits and aliases.get(split) in splits else split
    require_choice(f"split in {folder}:", name, sorted(splits))
    return name


class Instructed(BenchmarkFields, kw_only=True):
    """A record's words: all its path's `instructions`, or in a flat file one `instruction` with its `instr_id`."""

    instructions: list[str] | None = None
    instr_encodings: list[TokenIds] | None = None
    instr_id: str | int | None = None
    instruction: str | None = None
    instr_encoding: TokenIds | None = None

    def episodes(self, where: str, path_id: str | int | None) -> Iterator[tuple[str, str, list[int] | None]]:
        """Each one's id, text and token ids."""
        texts, encodings = self.instructions, self.instr_encodings
        if self.instr_id is not None and self.instruction is not None:
            texts, encodings = [self.instruction], [self.instr_encoding] if self.instr_encoding else None
        flat = self.instr_id is not None and len(texts or ()) == 1
        if texts is None or (path_id is None and not flat):
            raise InputError(f"{where}: give its path's id and `instructions`, or an `instr_id` and an `instruction`.")
        if encodings is not None and len(encodings) != len(texts):
            raise InputError(
                f"{where}: {len(texts)} instructions but {len(encodings)} `instr_encodings`. "
                "Give one for each, or none."
            )
        for index, text in enumerate(texts):
            name = str(self.instr_id) if flat else f"{path_id}_{index}"
            yield name, text.replace(TURN_BREAK, " "), encodings[index] if encodings else None
