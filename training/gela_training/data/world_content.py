"""What a world's episodes depend on besides its settings: its files and its scenes."""

import os
from collections.abc import Container, Iterator, Mapping
from os.path import isfile
from pathlib import Path

from gela_core.cache import digest
from gela_core.identity.digests import Stamp, file_digest
from gela_core.run_files import is_run
from gela_envs import World, WorldOptions
from gela_envs.task import built_in_tasks
from gela_sim_bridge.unreal.scenes import find_scenes, scene_digest

_LARGEST_READ_BYTES = 10**9


def is_on_running_simulator(options: WorldOptions) -> bool:
    """Tells whether frames come from someone else's server, which cannot be digested."""
    return str(getattr(options, "simulator", "")).startswith("airsim://")


def option_files(options: WorldOptions) -> dict[str, Path]:
    """Returns the files that a world's options name. A task need not list them among its `files`."""
    given = {name: getattr(options, name, None) for name in {**WorldOptions.PATHS, **options.PATHS}}
    paths = {name: Path(value).expanduser() for name, value in given.items() if isinstance(value, str | Path)}
    return {name: path for name, path in paths.items() if path.is_file()}


def own_option_names(options: WorldOptions) -> set[str]:
    """Returns the names of the options that a user's task has added."""
    return set(options.names()).difference(*(task.Options.names() for task in built_in_tasks()))


def files_named_in(settings: object) -> list[Path]:
    """Returns the files that the settings of a user's part name, since the part may read them."""
    if isinstance(settings, Mapping):
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        return [path for each in settings for path in files_named_in(each)]
    names_one = isinstance(settings, str | Path) and isfile(settings)  # noqa: PTH113 (a Path raises for a long text)
    return [Path(str(settings))] if names_one else []


def unlisted_data(options: WorldOptions, listed: bool) -> str | None:
    """Returns a digest of what a user's task may read, or None if it names nothing.

    That is whatever its own options name. If its world has not `listed` its files, it is its data and split too.
    """
    names = sorted(own_option_names(options) | (set() if listed else {"data", "split"}))
    given = {name: getattr(options, name) for name in names}
    places = [Path(given[name]).expanduser() for name in names if given[name] and name in ("data", *options.PATHS)]
    digests = [_folder_digest(each) for each in places if each.is_dir()] + list(map(file_digest, files_named_in(given)))
    return digest(digests) if digests else None


def content_digests(world: World) -> list[str]:
    """Returns the digests of a world's files, and of the Unreal scenes that its episodes are in."""
    digests = list(map(file_digest, [*world.files, *option_files(world.options).values()]))
    if unlisted := unlisted_data(world.options, bool(world.files)):
        digests.append(unlisted)
    return digests + scene_digests(world.options, set(world.episode_scenes.tolist()))


def scene_digests(options: WorldOptions, only: Container[int] | None = None) -> list[str]:
    """Returns the digests of the Unreal scenes in a world's folder, if it has one."""
    scheme, _, folder = str(getattr(options, "simulator", "")).partition("://")
    if scheme != "unreal" or not Path(folder).expanduser().is_dir():
        return []
    scripts = sorted(find_scenes(Path(folder).expanduser()).items())
    return [scene_digest(script) for scene, script in scripts if only is None or scene in only]


def _folder_digest(folder: Path) -> str:
    """Digests its files. A folder that is too large to read goes by its files' sizes and times, which a move keeps."""
    files = {str(path.relative_to(folder)): path for path in _data_files(folder)}
    stamps = {name: Stamp.of(path) for name, path in files.items()}
    if sum(each.size for each in stamps.values()) > _LARGEST_READ_BYTES:
        return digest([(name, each.size, each.modified_ns) for name, each in stamps.items()])
    return digest([(name, file_digest(path)) for name, path in files.items()])


def _data_files(folder: Path) -> Iterator[Path]:
    """Yields a folder's files, without runs, journals and compiled code, which change as one works."""
    seen = set()  # links may lead in a circle
    for place, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        if is_run(real := Path(place).resolve()) or real in seen:
            folders.clear()
            continue
        seen.add(real)
        paths = (Path(place, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.is_file() and path.suffix != ".journal")
