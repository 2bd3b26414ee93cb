"""A folder at a URI, such as s3://bucket/run, through Arrow's file systems."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gela_core import InputError
from gela_core.cache import cache_folder
from gela_core.files import data_root, replacing, write_json
from gela_training.migrations.folders import rescue_work_folder

_PARTIAL = ".partial"


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def below(location: str | Path, *names: str) -> str:
    """Returns the place of a folder within a folder or a URI."""
    return "/".join([str(location).rstrip("/"), *filter(None, names)])


def local_copy(location: str | Path, name: str) -> Path | None:
    """Returns a local path to a file in a folder or at a URI, or None if it is not there."""
    if is_uri(location):
        return RunMirror(str(location)).fetched([name])
    path = Path(location).expanduser() / name
    return path if path.is_file() else None


def write_json_at(location: str | Path, name: str, value: object) -> None:
    mirror = RunMirror(str(location)) if is_uri(location) else None
    folder = mirror.copies("written") if mirror else Path(location).expanduser()
    write_json(folder / name, value, indent=2)
    if mirror:
        mirror.upload(folder / name, name, atomic=True)


class RunMirror:
    """The files at a URI. Any failure to reach them is an `OSError`."""

    def __init__(self, uri: str) -> None:
        from pyarrow import ArrowException, fs

        try:
            self._system, root = fs.FileSystem.from_uri(uri.replace(" ", "%20"))
        except (ArrowException, OSError) as error:
            raise InputError(
                f"Cannot open {uri} ({error}). Give a folder, or an s3://, gs:// or file:// URI."
            ) from None
        self._uri, self._root = uri.rstrip("/"), root.rstrip("/")

    def copies(self, purpose: str) -> Path:
        """Returns a folder in the cache, for files that the URI has too."""
        return cache_folder(purpose, self._uri)

    def work_folder(self) -> Path:
        """Returns where a run is worked on. It is not in the cache, since after a failed upload it is the only copy."""
        name = f"run-{hashlib.sha256(self._uri.encode()).hexdigest()[:20]}"
        folder = data_root() / "runs" / name
        rescue_work_folder(folder)
        return folder

    def files(self) -> dict[str, Any]:
        """Returns each whole file's size and time, by its path in the folder. A URI of one file has just "."."""
        from pyarrow import fs

        itself = self._system.get_file_info(self._root)
        if itself.is_file:
            return {".": itself}
        listed = self._system.get_file_info(fs.FileSelector(self._root, allow_not_found=True, recursive=True))
        whole = [each for each in listed if each.is_file and not each.path.endswith(_PARTIAL)]
        found = {each.path.removeprefix(f"{self._root}/"): each for each in whole}
        return {name: each for name, each in found.items() if ".." not in Path(name).parts}

    def download(self, name: str, target: Path) -> None:
        with (
            self._system.open_input_file(self._path(name)) as source,
            replacing(target) as scratch,
            scratch.open("wb") as file,
        ):
            shutil.copyfileobj(source, file, 1 << 23)

    def fetched(self, names: Iterable[str]) -> Path | None:
        """Returns a cached copy of the first of these files that exists. It is downloaded only if it has changed."""
        files = self.files()
        name = next((name for name in names if name in files), None)
        if name is None:
            return None
        theirs = files[name]
        copy = self.copies("fetched") / Path(self._path(name)).name
        if not copy.exists() or (copy.stat().st_size, copy.stat().st_mtime_ns) != (theirs.size, theirs.mtime_ns):
            self.download(name, copy)
            os.utime(copy, ns=(theirs.mtime_ns, theirs.mtime_ns))
        return copy

    def upload(self, source: Path, name: str, atomic: bool) -> None:
        """If `atomic`, a broken upload leaves what was there. That takes a copy, which S3 allows up to 5 GB."""
        path = self._path(name)
        scratch = path + _PARTIAL if atomic else path
        self._system.create_dir(path.rpartition("/")[0])
        with source.open("rb") as file, self._system.open_output_stream(scratch, compression=None) as stream:
            shutil.copyfileobj(file, stream, 1 << 23)
        if scratch != path:
            self._system.move(scratch, path)

    def delete(self) -> None:
        for name in self.files():
            self._system.delete_file(self._path(name))

    def _path(self, name: str) -> str:
        return self._root if name == "." else f"{self._root}/{name}"
