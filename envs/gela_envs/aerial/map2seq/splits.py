"""map2seq's splits as AerialVLN's episode files, and the splits that are made from its training routes.

held_out    the eighth of train that ends farthest north
fit         the rest of train
augmented   fit in each of the scene's variants, with generated directions on new routes along fit's own streets
"""

from pathlib import Path

from gela_core.cache import cached
from gela_core.errors import require_choice
from gela_core.identity.digests import file_digest
from gela_envs.aerial.map2seq.files import Map2SeqFiles
from gela_envs.aerial.map2seq.scene import scene_folder

DERIVED = ("held_out", "fit", "augmented")

_VERSION = 4  # raise it whenever the same files give other episodes


def split_names(files: Map2SeqFiles) -> list[str]:
    own = list(files.splits)
    return own + [name for name in DERIVED if "train" in own and name not in own]


def episodes_folder(files: Map2SeqFiles, split: str) -> Path:
    """Returns the folder that holds a split's episode file, which is made on first use."""
    require_choice(f"split in {files.folder / 'data'}:", split, split_names(files))
    key = _VERSION, scene_folder(files).name, split, file_digest(source_file(files, split))

    def write(folder: Path) -> None:
        from gela_envs.aerial.map2seq.writer import SplitWriter  # slow to import

        SplitWriter(files).write(split, folder)

    return cached("map2seq", key, write)


def source_file(files: Map2SeqFiles, split: str) -> Path:
    return files.splits.get(split) or files.splits["train"]
