"""`gela train` and `gela eval` as a job on a cluster's head. cluster/submit.py calls this."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

from gela_cli import main as command


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in ("train", "eval"):
        print("gela: A job is `train` or `eval`, followed by that command's arguments.", file=sys.stderr)
        return 2
    os.environ.setdefault("RAY_ADDRESS", "auto")
    return command.main([arguments[0], *_kept_at_home(rejoined(arguments[1:]))])


def rejoined(words: Sequence[str]) -> list[str]:
    """`ray submit` does not quote, so "my run" arrives as two words. Only a flag for a list takes several."""
    from gela_cli.eval import Environment
    from gela_training import TrainConfig

    lists, joined, flag, is_open = {*_list_flags(TrainConfig), *_list_flags(Environment)}, list[str](), "", False
    for word in words:
        if word.startswith("--"):
            flag = word.partition("=")[0].replace("_", "-")
            joined.append(word)
            is_open = "=" in word and flag not in lists
        elif is_open:
            joined[-1] += f" {word}"
        else:
            joined.append(word)
            is_open = flag not in lists
    return joined


def _list_flags(settings: type, prefix: str = "--") -> Iterator[str]:
    for name, hint in get_type_hints(settings).items():
        flag = prefix + name.replace("_", "-")
        if isinstance(hint, type) and is_dataclass(hint):
            yield from _list_flags(hint, f"{flag}.")
        elif any(get_origin(each) is tuple for each in (hint, *get_args(hint))):
            yield flag


def _kept_at_home(arguments: list[str]) -> list[str]:
    """`ray job submit` runs in a folder that Ray deletes. So outputs go to the home folder, as with `ray submit`."""
    split = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--out=") else [each])]
    for place, (flag, value) in enumerate(zip(["", *split], split, strict=False)):
        at_home = Path.home() / Path(value).expanduser()
        earlier_run = (place == 0 or flag == "--init") and not Path(value).exists() and at_home.exists()
        if (flag == "--out" and "://" not in value) or earlier_run:
            split[place] = str(at_home)
    return split
