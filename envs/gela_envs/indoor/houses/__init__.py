"""The built-in houses: seeded buildings and episodes, written in the real formats and read by the real loaders."""

from pathlib import Path

from gela_core.cache import cached

VERSION = 1  # raise it whenever the generator's output changes


def built_in_root() -> Path:
    """Returns the data root of the built-in houses, which is generated on first use."""

    def generate(root: Path) -> None:
        from gela_envs.indoor.houses.writer import write_houses  # slow to import

        write_houses(root)

    return cached("houses", VERSION, generate)
