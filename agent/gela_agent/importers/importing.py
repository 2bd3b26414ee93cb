"""Telling whose a released file is, and which task it is for."""

from pathlib import Path

from gela_agent.importers.duet import is_duet, policy_from_duet, require_duet_task
from gela_agent.importers.hamt import TASKS, has_no_lang_ca, policy_from_hamt, possible_tasks
from gela_agent.importers.released import ReleasedFile, TrainingArgs, read_released, read_training_args
from gela_agent.policy import Policy
from gela_core import InputError


def import_policy(
    path: Path, heads: int | None, task: str, training_args: Path | None = None, *, exact: bool = False
) -> Policy:
    """Return the policy in a pre-training or a fine-tuning file, or in the same tensors as safetensors.

    `task` decides what neither the file nor its `training_args` tell. A file that shows itself to be another task's
    gives that task's policy, as first weights may be; or if `exact`, it is refused.
    """
    args = read_training_args(path, training_args)
    try:
        file = read_released(path)
        if not is_duet(file.tensors):
            return _import_hamt(file, heads, task, args, exact)
        if exact:
            require_duet_task(file.tensors, task)
        return policy_from_duet(file, heads, args)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _import_hamt(file: ReleasedFile, heads: int | None, task: str, args: TrainingArgs, exact: bool) -> Policy:
    if exact and task not in TASKS:
        raise InputError(
            "it has no og_head to name objects, and HAMT's own REVERIE model cannot be read. Import one of HAMT's "
            "others with its own task, such as --task r2r; --init then adds an object head."
        )
    tasks, reason = possible_tasks(file, args)
    if exact and task not in tasks:
        raise InputError(f"{reason}, so it is not for {task}. Import it with --task {' or '.join(tasks)}.")
    own_task = task if task in tasks else tasks[0]
    no_lang_ca = has_no_lang_ca(file, args)
    if no_lang_ca is None:
        no_lang_ca = TASKS[own_task].no_lang_ca
    return policy_from_hamt(file.tensors, heads, no_lang_ca, own_task, args)
