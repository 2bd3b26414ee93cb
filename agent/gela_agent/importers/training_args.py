"""The settings that HAMT's and DUET's programs save beside their checkpoints. No tensor tells them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gela_core.reading import read_json

Fusion = Literal["dynamic", "avg", "global", "local"]
_LIMIT_BYTES = 10**6


class TrainingArgs(msgspec.Struct, frozen=True):
    """What a training_args.json says, under its own names. None is for what it does not say."""

    dataset: str | None = None
    max_instr_len: Annotated[int, msgspec.Meta(ge=2)] | None = None
    # HAMT's
    no_lang_ca: bool | None = None
    act_pred_token: Literal["ob", "ob_txt", "ob_hist", "ob_txt_hist"] = "ob_txt"
    ob_type: Literal["pano", "cand"] = "pano"
    no_cand_backtrack: bool = False
    # DUET's
    fusion: Fusion | None = None


UNKNOWN = TrainingArgs()


def read_training_args(checkpoint: Path, given: Path | None) -> TrainingArgs:
    """Return those of the given file, or else of RUN/logs/training_args.json for a checkpoint in RUN/ckpts."""
    if given is None:
        folder = checkpoint.absolute().parent
        given = folder.parent / "logs" / "training_args.json"
        if folder.name != "ckpts" or not given.is_file():
            return UNKNOWN
    return read_json(given, TrainingArgs, "HAMT's or DUET's training_args.json", _LIMIT_BYTES)
