"""Telling the files of benchmarks apart that share R2R's layout, but are each scored in their own way."""

from typing import Any, NamedTuple

import msgspec

from gela_core import InputError

_NOT_HERE = "gela-nav does not have that benchmark. Use its own evaluator; or, for plain walks, remove the field"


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
