"""The folder of map2seq's scene."""

from pathlib import Path

from gela_core.cache import cached
from gela_core.identity.digests import file_digest
from gela_envs.aerial.map2seq.files import Map2SeqFiles

_VERSION = 3  # raise it whenever the same files give another scene


def scene_folder(files: Map2SeqFiles) -> Path:
    """Returns the scene's folder, which is made on first use."""

    def build(folder: Path) -> None:
        from gela_envs.aerial.map2seq.area import build_scene  # slow to import

        build_scene(files, folder)

    return cached("map2seq-scene", (_VERSION, [file_digest(path) for path in files.of_scene]), build)
