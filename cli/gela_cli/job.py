"""`gela train` and `gela eval` as a job on a cluster's head. cluster/submit.py calls this."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args, get_origin

from gela_cli import main as command
from gela_core import InputError


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in ("train", "eval"):
        print("gela: A job is `train` or `eval`, followed by that command's arguments.", file=sys.stderr)
        return 2
    os.environ.setdefault("RAY_ADDRESS", "auto")
    command.find_modules_here()
    return command.main([arguments[0], *_kept_at_home(rejoined(arguments[1:]))])


def rejoined(words: Sequence[str]) -> list[str]:
    """`ray submit` does not quote, so "my run" arrives as two words. Only a flag for a list takes several."""
    lists, joined, flag, is_open = _list_flags(words), list[str](), "", False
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


def _list_flags(words: Sequence[str]) -> set[str]:
    """Those of the config, of every built-in task, and of the user's own task and stages."""
    from gela_cli.flags import dotted_fields, early_flags
    from gela_envs.task import built_in_tasks, find_task
    from gela_training import TrainConfig
    from gela_training.config.stage_list import name_stages, unlisted_stages

    early = early_flags(words, "gela", task={}, stages={"nargs": "*"})
    tasks, stages = built_in_tasks(), {}
    with suppress(InputError):  # the command itself reports it
        tasks += [find_task(early.task)] if early.task else []
        stages = name_stages(early.stages or ())
    kinds: list[tuple[str, type]] = [("", TrainConfig)]
    kinds += [(prefix, task.Options) for task in tasks for prefix in ("", "flight.")]
    kinds += [(f"{name}.", type(stage)) for name, stage in (stages | unlisted_stages(stages)).items()]
    return {"--seeds"} | {
        f"--{name.replace('_', '-')}"
        for prefix, kind in kinds
        for name, _, hint in dotted_fields(kind, prefix)
        if any(get_origin(each) is tuple for each in (hint, *get_args(hint)))
    }


def _kept_at_home(arguments: list[str]) -> list[str]:
    """`ray job submit` runs in a folder that Ray deletes. So outputs go to the home folder, as with `ray submit`."""
    split = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--out=") else [each])]
    for place, (flag, value) in enumerate(zip(["", *split], split, strict=False)):
        at_home = Path.home() / Path(value).expanduser()
        earlier_run = (place == 0 or flag == "--init") and not Path(value).exists() and at_home.exists()
        if (flag == "--out" and "://" not in value) or earlier_run:
            split[place] = str(at_home)
    return split
