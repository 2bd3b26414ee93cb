"""What an output may replace: only an earlier output of its own kind, which is told by its content."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gela_core.errors import InputError
from gela_core.files import require_writable
from gela_core.run_files import run_that_owns

_LOOKED_AT_BYTES = 4 * 10**6  # a flight's record may have a long path before its trajectory


class Kind(NamedTuple):
    """A kind of file, and a pattern that its start matches."""

    name: str
    start: bytes

    def holds(self, path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(self.start, file.read(_LOOKED_AT_BYTES), re.DOTALL | re.IGNORECASE))


RESULTS = Kind("a result file", rb'\s*[\[{].*?"trajectory"\s*:|\{"instruction_id":\s*"?\w+"?,\s*"path":')
TRANSCRIPT = Kind("a transcript", rb'\{"version":\s*\d+,\s*"model":')
FEATURES = Kind("an HDF5 file", rb"\x89HDF")
VIDEO = Kind("a video", rb"....ftyp")
PAGE = Kind("a web page", rb"\s*<(!doctype html|html)")
DRAWING = Kind("an SVG drawing", rb"\s*<(\?xml|svg)")
EXPORTED = Kind("an exported policy", rb"\x08")  # ONNX begins with its version


def require_replaceable(path: Path, kind: Kind | None, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output that would take the place of a run's own file, of an input, or of a file of another kind.

    With no `kind`, the caller has found the file to be of the right one.
    """
    require_writable(path)
    if run := run_that_owns(path):
        raise InputError(f"{path} belongs to the run in {run}. Choose another name.")
    if not path.exists():
        return
    if any(each.exists() and each.samefile(path) for each in inputs):
        raise InputError(f"{path} is one of this command's inputs. Choose another name.")
    if not path.is_file() or (kind and path.stat().st_size and not kind.holds(path)):
        what = kind.name if kind else "a file"
        raise InputError(f"{path} already exists and is not {what}, so it would be lost. Choose another name.")
