"""Checkpoints: one safetensors file, with all that rebuilds the policy in its header."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gela_agent.interface import Interface
from gela_agent.policy import Policy
from gela_agent.registry import policy_class, policy_name
from gela_core import InputError
from gela_core.files import replacing
from gela_core.reading import require_version

FORMAT_VERSION = 2  # it only added fields, so version 1 reads as it is
_WEIGHTS = "policy."  # other tensors are a trainer's


@dataclass(frozen=True)
class Blueprint:
    """A policy without its weights."""

    policy: str
    config: dict[str, Any]
    interface: Interface

    @classmethod
    def of(cls, policy: Policy) -> "Blueprint":
        return cls(policy_name(policy), msgspec.to_builtins(policy.config), policy.interface)

    def build(self) -> Policy:
        kind = policy_class(self.policy)
        return kind(self.interface, msgspec.convert(self.config, kind.Config))


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    blueprint: Blueprint
    weights: dict[str, Tensor]
    notes: dict[str, Any]  # where training stood
    extra_tensors: dict[str, Tensor]  # an optimiser's state

    @classmethod
    def of(cls, policy: Policy, path: Path) -> "Checkpoint":
        return cls(path, Blueprint.of(policy), policy.state_dict(), {}, {})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                require_version(path, "checkpoint", header.get("gela_checkpoint_version"), FORMAT_VERSION)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            blueprint = msgspec.json.decode(header["blueprint"], type=Blueprint)
            notes = msgspec.json.decode(header["notes"])
        except (OSError, SafetensorError, KeyError, msgspec.DecodeError) as error:
            raise InputError(
                f"{path} is not a whole checkpoint ({error}). Give a file such as a run's best.safetensors."
            ) from None
        weights = {
            name.removeprefix(_WEIGHTS): tensors.pop(name) for name in list(tensors) if name.startswith(_WEIGHTS)
        }
        return cls(path, blueprint, weights, notes, tensors)

    def load_into(self, policy: Policy) -> None:
        """Strictly: a missing, unknown or misshapen tensor is an error that names it."""
        expected = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
        found = {name: tuple(tensor.shape) for name, tensor in self.weights.items()}
        for name in expected | found:
            if expected.get(name) != found.get(name):
                raise InputError(
                    f"{self.path} does not fit this model: {name} is {found.get(name, 'absent')} in the file "
                    f"and {expected.get(name, 'absent')} in the model. Use the settings it was trained with."
                )
        policy.load_state_dict(self.weights)


def is_checkpoint(path: Path) -> bool:
    """Whether a file is meant to be one of ours, whole or not."""
    try:
        with safe_open(path, "pt") as file:
            return "gela_checkpoint_version" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return path.suffix == ".safetensors"


def read_notes(path: Path) -> dict[str, Any]:
    """Those of a whole checkpoint, without reading its weights."""
    try:
        with safe_open(path, "pt") as file:
            return msgspec.json.decode((file.metadata() or {})["notes"], type=dict[str, Any])
    except (OSError, SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a whole checkpoint ({error}). Copy it again, or delete it.") from None


def updates_of(path: Path) -> int:
    """How many its weights have had. A checkpoint that can be resumed counts them by stage."""
    notes = read_notes(path)
    return notes.get("step") or sum(notes.get("steps", {}).values())


def save_policy(
    policy: Policy,
    path: str | Path,
    notes: Mapping[str, Any] | None = None,
    extra_tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Write a checkpoint atomically."""
    tensors = {_WEIGHTS + name: tensor for name, tensor in policy.state_dict().items()} | dict(extra_tensors or {})
    header = {
        "gela_checkpoint_version": str(FORMAT_VERSION),
        "blueprint": msgspec.json.encode(Blueprint.of(policy)).decode(),
        "notes": msgspec.json.encode(notes or {}).decode(),
    }
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(safetensors.torch.save(copied_to_cpu(tensors), header))


def load_policy(path: str | Path, device: str = "cpu") -> Policy:
    """The policy in a checkpoint, ready to act."""
    checkpoint = Checkpoint.read(Path(path))
    policy = checkpoint.blueprint.build()
    checkpoint.load_into(policy)
    return policy.to(device).eval()


def copied_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors wants them: contiguous, and sharing no memory even where weights are tied."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
