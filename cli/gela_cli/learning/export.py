"""`gela export RUN --onnx --out PATH`."""

from pathlib import Path

from gela_agent.checkpoint import updates_of
from gela_agent.export.writing import export_policy
from gela_core import InputError
from gela_core.outputs import EXPORTED, require_replaceable
from gela_envs.aerial.exported import is_exported
from gela_training.runs.checkpoints import open_policy
from gela_training.runs.run import find_checkpoint


def command(
    run: str, /, out: Path, onnx: bool = True, depth_weights: str | None = None, colour_model: str | None = None
) -> None:
    """Write a drone's policy and its encoder as one file, which `gela fly` runs with no PyTorch and no server.

    Args:
        run: A run or a checkpoint.
        out: The file, whose name ends in .onnx.
        onnx: The format. It is the only one.
        depth_weights: Where the frozen depth encoder's file is now, if it has moved.
        colour_model: Likewise for the colour encoder.
    """
    if not (onnx and is_exported(out)):
        raise InputError(f"The only format is ONNX. Pass --onnx --out {out.parent / (out.stem or 'policy')}.onnx.")
    require_replaceable(out := out.expanduser(), EXPORTED)
    policy = open_policy(run, "cpu", depth_weights=depth_weights, colour_model=colour_model)
    export_policy(policy, out, updates_of(find_checkpoint(run)))
    print(out)
