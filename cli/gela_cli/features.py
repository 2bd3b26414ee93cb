"""`gela features captions SOURCE --out FILE`."""

from pathlib import Path

import tyro
from rich.console import Console
from rich.progress import track

from gela_envs.files import require_writable
from gela_envs.indoor.captions import CaptionFeatures
from gela_envs.indoor.features import write_features


def captions(source: Path, /, out: Path, width: int = 256) -> None:
    """Turn captions of the views into bag-of-words features. Scores from them are not comparable with images'.

    Args:
        source: A folder with a {scan}.json of captions for each building, as NavGPT published them.
        out: The HDF5 file to write.
        width: How many of the commonest words get a column.
    """
    require_writable(out)
    panoramas, console = CaptionFeatures(source, width), Console(stderr=True)
    shown = track(panoramas, "viewpoints", console=console, transient=True, disable=not console.is_terminal)
    write_features(out, shown)
    print(out)


def main(arguments: list[str]) -> None:
    tyro.extras.subcommand_cli_from_dict({"captions": captions}, args=arguments, prog="gela features")
