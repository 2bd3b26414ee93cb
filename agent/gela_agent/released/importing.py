"""Telling whose a released file is."""

from pathlib import Path

from gela_agent.policy import Policy
from gela_agent.released.duet import is_duet, policy_from_duet
from gela_agent.released.hamt import policy_from_hamt
from gela_agent.released.tensors import Released, read_tensors
from gela_core import InputError


def import_policy(path: Path, heads: int | None, task: str) -> Policy:
    """From a pre-training or a fine-tuning file, or from the same tensors as safetensors."""
    try:
        if is_duet(tensors := Released.of(read_tensors(path))):
            return policy_from_duet(tensors, heads)
        return policy_from_hamt(tensors, heads, task == "cvdn")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
