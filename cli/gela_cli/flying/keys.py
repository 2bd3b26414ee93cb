"""`gela keys FOLDER`."""

from pathlib import Path

from gela_core import InputError
from gela_sim_bridge.policy.keys import Keys


def command(folder: Path, /) -> None:
    """Make server.key for `gela serve --keys`, and client.key for its clients. Copy each to its machine privately.

    Args:
        folder: Where to write them. Keys that are there already are never replaced.
    """
    folder = folder.expanduser()
    paths = {folder / f"{keys.role}.key": keys for keys in Keys.pair()}
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists. Choose another folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for path, keys in paths.items():
        keys.write(path)
        print(path)
