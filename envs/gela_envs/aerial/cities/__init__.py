"""Episodes in the built-in cities, written in AerialVLN's format and read by the real loader."""

from pathlib import Path

from gela_core.cache import cached
from gela_core.errors import require_choice
from gela_envs.aerial.cities.splits import SPLITS

VERSION = 1  # raise it whenever the output of this generator or the cities' changes


def built_in_folder(split: str) -> Path:
    """Returns the data folder that holds a built-in split, which is generated on first use."""
    require_choice("built-in split", split, SPLITS)

    def generate(folder: Path) -> None:
        from gela_envs.aerial.cities.writer import write_split  # slow to import

        write_split(folder, split)

    return cached("cities", (VERSION, split), generate)
