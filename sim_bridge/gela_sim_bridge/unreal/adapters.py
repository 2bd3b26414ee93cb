"""Choosing the GPUs that scenes draw with.

Vulkan ignores CUDA_VISIBLE_DEVICES, and numbers adapters in its own order. So the two lists are matched by UUID.
"""

import os
import subprocess
import sys

import msgspec

from gela_core.errors import InputError
from gela_sim_bridge.unreal import gpu_probe

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_NVIDIA = 0x10DE
_PROBE_DEADLINE_S = 120  # waking eight idle GPUs can take most of a minute


class _Adapter(msgspec.Struct):
    vendor: int
    uuid: str


class _Gpus(msgspec.Struct):
    """What the drivers list."""

    vulkan: list[_Adapter] = []
    cuda: list[str] | None = None  # the visible GPUs' UUIDs; None if CUDA could not be asked
    fault: str = ""


def scene_adapters(asked: tuple[int, ...]) -> tuple[int, ...]:
    """Returns Vulkan's numbers for the adapters that scenes take in turn. `asked` are those that the user named."""
    setting = os.environ.get(VISIBLE_GPUS)
    if setting is None:
        return asked or (0,)
    gpus = _ask_drivers()
    if not setting.strip():
        gpus.cuda = []
    uuids = [adapter.uuid for adapter in gpus.vulkan]
    # A GPU with two drivers is listed twice, and is taken once.
    visible = tuple(uuids.index(uuid) for uuid in gpus.cuda or () if uuid in uuids)
    where = f"{VISIBLE_GPUS}={setting!r}"
    for number in asked:
        if _is_hidden(number, gpus):
            choose = f"choose among {', '.join(map(str, visible))}" if visible else "unset it"
            raise InputError(f"`gpus` has adapter {number}, which {where} hides. Add that GPU to it, or {choose}.")
        if gpus.vulkan and not 0 <= number < len(gpus.vulkan):  # Unreal would choose one by itself
            raise InputError(f"`gpus` has adapter {number}, but Vulkan lists {len(gpus.vulkan)}, from 0. Leave it out.")
    if asked or visible:
        return asked or visible
    if gpus.cuda == []:
        raise InputError(
            f"Unreal's scenes need a GPU, and {where} hides them all. Name one in it, or unset it. "
            "To keep only PyTorch off the GPUs, pass --device cpu."
        )
    raise InputError(
        f"Cannot tell which of Vulkan's adapters {where} allows ({gpus.fault or 'Vulkan lists none of those GPUs'}). "
        "Install libvulkan1 and the GPU's driver, or name the adapters in `gpus`, as `vulkaninfo` numbers them."
    )


def _is_hidden(number: int, gpus: _Gpus) -> bool:
    """Returns whether the adapter is known to be an NVIDIA GPU that CUDA does not show."""
    if gpus.cuda is None or not 0 <= number < len(gpus.vulkan):
        return False
    adapter = gpus.vulkan[number]
    return adapter.vendor == _NVIDIA and adapter.uuid not in gpus.cuda


def _ask_drivers() -> _Gpus:
    command = [sys.executable, "-I", gpu_probe.__file__]
    try:
        printed = subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_DEADLINE_S).stdout
        return msgspec.json.decode(printed.strip().rpartition(b"\n")[2], type=_Gpus)
    except (subprocess.SubprocessError, msgspec.DecodeError):
        return _Gpus(fault="a driver crashed, or gave no answer")
