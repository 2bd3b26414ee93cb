"""What a world's episodes depend on besides its settings: its files and its scenes."""

from pathlib import Path

from gela_core.identity import file_digest
from gela_envs import World, WorldOptions
from gela_sim_bridge.unreal.content import scene_digest
from gela_sim_bridge.unreal.scenes import find_scenes


def is_on_running_simulator(options: WorldOptions) -> bool:
    """Tells whether frames come from someone else's server, which cannot be digested."""
    return str(getattr(options, "simulator", "")).startswith("airsim://")


def option_files(options: WorldOptions) -> dict[str, Path]:
    """Returns the files that a world's options name. A task need not list them among its `files`."""
    given = {name: getattr(options, name, None) for name in {**WorldOptions.PATHS, **options.PATHS}}
    paths = {name: Path(value).expanduser() for name, value in given.items() if isinstance(value, str | Path)}
    return {name: path for name, path in paths.items() if path.is_file()}


def content_digests(world: World) -> list[str]:
    """Returns the digests of a world's files, and of the Unreal scenes that its episodes are in."""
    digests = list(map(file_digest, [*world.files, *option_files(world.options).values()]))
    scheme, _, folder = str(getattr(world.options, "simulator", "")).partition("://")
    if scheme == "unreal" and Path(folder).expanduser().is_dir():
        flown = set(world.episode_scenes.tolist())
        scripts = sorted(find_scenes(Path(folder).expanduser()).items())
        digests += [scene_digest(script) for scene, script in scripts if scene in flown]
    return digests
