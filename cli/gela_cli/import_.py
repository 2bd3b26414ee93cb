"""`gela import FILE --task T --out DIR`."""

from pathlib import Path
from typing import Literal

import tyro

from gela_agent import save_policy
from gela_agent.released.importing import import_policy
from gela_core import InputError
from gela_core.files import require_writable
from gela_envs import find_task
from gela_training.runs.run import Run


def command(file: Path, /, task: Literal["r2r", "cvdn", "reverie"], out: Path, heads: int | None = None) -> None:
    """Convert a checkpoint of HAMT, GELA, DUET or ScaleVLN. Sizes are read from it, and no code in it is run.

    Args:
        file: A pre-training file such as model_step_22000.pt, or a fine-tuning one such as best_val_unseen.
        task: What it is for. With cvdn, HAMT's text does not attend to vision.
        out: A new folder, which `gela eval` and `gela train --init` take.
        heads: Attention heads, which no tensor tells. By default, one for every 64 of the width.
    """
    run = Run(out)
    run.require_unused("Choose another --out.")
    require_writable(run.best)
    policy = import_policy(file.expanduser(), heads, task)
    if find_task(task).has("max_objects") and not policy.interface.objects:
        raise InputError(f"{file} has no og_head to name objects. Import it with --task r2r; --init then adds one.")
    save_policy(policy, run.best, {"imported_from": file.name})
    print(run.best)


def main(arguments: list[str]) -> None:
    tyro.cli(command, args=arguments, prog="gela import")
