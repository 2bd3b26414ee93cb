"""The one kind of record that every indoor task's files are read into, and telling their benchmarks apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from gela_core import InputError
from gela_envs.indoor.data.graph import Building
from gela_envs.language.vocabulary import TURN_BREAK

_NOT_HERE = "gela-nav does not have that benchmark. Use its own evaluator; or, for plain walks, remove the field"
Heading = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]  # the bounds only keep out NaN and infinity
Route = Annotated[list[str], msgspec.Meta(min_length=1)]
TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]


class _Sign(NamedTuple):
    """What a field shows about the file that has it."""

    benchmark: str
    kinds: tuple[type, ...]  # of the field's value there; with another kind, it only has the same name
    scoring: str
    way_out: str


_SIGNS = {
    "midstop": _Sign(
        "R2R-Back", (str,), "success also needs a stop at that viewpoint", f"{_NOT_HERE} and use the task r4r"
    ),
    "first_path_id": _Sign("R4R", (int, str), "a path may end at its start", "Use the task r4r"),
    "object_id": _Sign(
        "REVERIE", (int, str), "the goals are where that object is seen", "Use the task reverie; see docs/data.md"
    ),
    "end_panos": _Sign("CVDN", (list,), "the goal is a whole room", "Use the task cvdn; see docs/data.md"),
    "end_image_ids": _Sign("SOON", (list,), "there are several goals, and an object to point at", _NOT_HERE),
    "bboxes": _Sign("SOON", (list,), "there are several goals, and an object to point at", _NOT_HERE),
    "human": _Sign("HA-R2R", (list,), "walking into people counts against success", _NOT_HERE),
}


class BenchmarkFields(msgspec.Struct, kw_only=True):
    """The fields of a record that change how it is scored. A reader that uses one declares it again, with its type."""

    midstop: Any = None
    first_path_id: Any = None
    object_id: Any = msgspec.field(default=None, name="objId")
    end_panos: Any = None
    end_image_ids: Any = None
    bboxes: Any = None
    human: Any = None

    def require_benchmark(self, where: str, benchmark: str) -> None:
        """Refuse a record that has another benchmark's field, since it would get a wrong score."""
        for name, sign in _SIGNS.items():
            if sign.benchmark != benchmark and type(getattr(self, name)) in sign.kinds:
                raise other_benchmark(where, name, benchmark)


def other_benchmark(where: str, name: str, expected: str) -> InputError:
    """Return the error for a record with one of `BenchmarkFields`."""
    sign = _SIGNS[name]
    key = next(field.encode_name for field in msgspec.structs.fields(BenchmarkFields) if field.name == name)
    return InputError(
        f"{where}: `{key}` is a field of {sign.benchmark}, where {sign.scoring}. Scores as {expected} would be wrong. "
        f"{sign.way_out}."
    )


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


class Instructed(BenchmarkFields, kw_only=True):
    """A record's words: all its path's `instructions`, or in a flat file one `instruction` with its `instr_id`."""

    instructions: list[str] | None = None
    instr_encodings: list[TokenIds] | None = None
    instr_id: str | int | None = None
    instruction: str | None = None
    instr_encoding: TokenIds | None = None

    def episodes(self, where: str, path_id: str | int | None) -> Iterator[tuple[str, str, list[int] | None]]:
        """Yields the id, the text and the token ids of each of its episodes."""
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
