"""Checkpoints: one safetensors file, with all that rebuilds the policy in its header.

Of the pretrained models that a policy needs and the file does not hold, it records the digests.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.encoders.words import text_model_digest
from gela_agent.interface import Interface
from gela_agent.migrations.checkpoints import checkpoint_as_today
from gela_agent.policy import Policy
from gela_agent.registry import policy_class, policy_name
from gela_core import InputError
from gela_core.files import replacing
from gela_core.identity.digests import Inputs
from gela_core.reading import require_version

FORMAT_VERSION = 4
_WEIGHTS = "policy."  # other tensors are a trainer's
TEXT_MODELS = ("text_encoder", "word_vectors")  # the settings that name a pretrained model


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
    trained_on: Inputs = field(default_factory=dict)

    @classmethod
    def of(cls, policy: Policy, path: Path) -> "Checkpoint":
        return cls(path, Blueprint.of(policy), policy.state_dict(), {}, {})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with _opened(path, advice="Give a file such as a run's best.safetensors.") as (file, header):
            version = header.get("gela_checkpoint_version")
            require_version(path, "checkpoint", version, FORMAT_VERSION)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            blueprint = msgspec.json.decode(header["blueprint"], type=Blueprint)
            notes = msgspec.json.decode(header["notes"])
            trained_on = msgspec.json.decode(header["trained_on"], type=Inputs)
        policy, config, interface, tensors = checkpoint_as_today(
            int(str(version)), blueprint.policy, blueprint.config, blueprint.interface, tensors
        )
        weights = {name.removeprefix(_WEIGHTS): each for name, each in tensors.items() if name.startswith(_WEIGHTS)}
        extra_tensors = {name: each for name, each in tensors.items() if not name.startswith(_WEIGHTS)}
        return cls(path, Blueprint(policy, config, interface), weights, notes, extra_tensors, trained_on)

    def with_models_at(self, places: Mapping[str, str | None]) -> "Checkpoint":
        """Returns it with its `depth_weights`, `colour_model`, `text_encoder` and `word_vectors` at those `places`."""
        config, interface = self.blueprint.config, self.blueprint.interface
        named = [name for name in TEXT_MODELS if config.get(name)]
        moved = {name: places[name] for name in named if places.get(name)}
        words = interface.vocabulary
        if "text_encoder" in moved and words and words.model == config["text_encoder"]:
            interface = replace(interface, vocabulary=replace(words, model=moved["text_encoder"]))
        blueprint = replace(self.blueprint, config=config | moved, interface=interface.with_encoders_at(places))
        return replace(self, blueprint=blueprint)

    def policy(self, device: str) -> Policy:
        """Builds its policy, ready to act."""
        policy = self.blueprint.build()
        self.load_into(policy)
        policy.trained_on, policy.loaded_from = self.trained_on, self.path.absolute()
        return policy.to(device).eval()

    def load_into(self, policy: Policy) -> None:
        """Loads the weights strictly: a missing, unknown or misshapen tensor is an error that names it."""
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
    """Tells whether a file is meant to be one of ours, whole or not."""
    try:
        with safe_open(path, "pt") as file:
            return "gela_checkpoint_version" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return path.suffix == ".safetensors"


def read_notes(path: Path) -> dict[str, Any]:
    """Returns the notes of a whole checkpoint, without reading its weights."""
    with _opened(path) as (_, header):
        return msgspec.json.decode(header["notes"], type=dict[str, Any])


def read_trained_on(path: Path) -> Inputs:
    """Returns the digests that a checkpoint records, without reading its weights."""
    with _opened(path) as (_, header):
        return msgspec.json.decode(header["trained_on"], type=Inputs)


@contextmanager
def _opened(path: Path, advice: str = "Copy it again, or delete it.") -> Iterator[tuple[Any, dict[str, str]]]:
    """Yields the file and its header. Damage that shows within the block is refused with the `advice`."""
    try:
        with safe_open(path, "pt") as file:
            yield file, {"trained_on": "{}"} | (file.metadata() or {})  # before version 3 it records no digests
    except (OSError, SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a whole checkpoint ({error}). {advice}") from None


def updates_of(path: Path) -> int:
    """Returns how many updates its weights have had. A checkpoint that can be resumed counts them by stage."""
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
        "trained_on": msgspec.json.encode(policy.trained_on).decode(),
    }
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(safetensors.torch.save(copied_to_cpu(tensors), header))


def copied_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns copies as safetensors wants them: contiguous, and sharing no memory even where weights are tied."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def frame_inputs(interface: Interface) -> Inputs:
    """Returns the digests of a drone's frozen ResNets."""
    return interface.eyes.inputs if interface.eyes else {}


def text_inputs(config: object, tuned_too: bool = False) -> Inputs:
    """Returns the digests of the models that read a policy's words. A tuned one's weights are the policy's own."""
    if not isinstance(config, GelaConfig):
        return {}
    encoder = config.text_encoder if tuned_too or not config.text_encoder_rate else None
    models = {"text encoder": encoder, "word vectors": config.word_vectors}
    return {role: (text_model_digest(model),) for role, model in models.items() if model}
