"""`gela import FILE --task T --out DIR`."""

from pathlib import Path
from typing import Literal

from gela_agent import save_policy
from gela_agent.importers.importing import import_policy
from gela_core.files import require_writable
from gela_training.runs.run import Run


def command(
    file: Path,
    /,
    task: Literal["r2r", "r4r", "rxr", "cvdn", "reverie"],
    out: Path,
    heads: int | None = None,
    training_args: Path | None = None,
) -> None:
    """Convert a checkpoint of HAMT, GELA, DUET or ScaleVLN. Sizes are read from it, and no code in it is run.

    Args:
        file: A pre-training file such as model_step_22000.pt, or a fine-tuning one such as best_val_unseen.
        task: What it was trained for, which decides HAMT's network, its tokenizer and its length of text.
        out: A new folder, which `gela eval` and `gela train --init` take.
        heads: Attention heads, which no tensor tells. By default, one for every 64 of the width.
        training_args: Its run's training_args.json, if it has other settings than the released scripts. By default,
            RUN/logs/training_args.json for a file in RUN/ckpts.
    """
    run = Run(out)
    run.require_unused("Choose another --out.")
    require_writable(run.best)
    policy = import_policy(file.expanduser(), heads, task, training_args, exact=True)
    save_policy(policy, run.best, {"imported_from": file.name})
    print(run.best)
