"""Reading a released file without running any code in it, and the settings beside it, which no tensor tells."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from gela_core import InputError
from gela_core.reading import read_json

_PREFIX = re.compile(r"^(module\.)?(vln_bert\.|bert\.)?")
_HEAD_WIDTH = 64
BERT_WORDS, XLM_R_WORDS = 30522, 250002  # rows of the word table
Fusion = Literal["dynamic", "avg", "global", "local"]
_LIMIT_BYTES = 10**6


def fill(weight: Tensor, sources: tuple[str, ...], tensors: Mapping[str, Tensor]) -> None:
    """Copy tensors of theirs, stacked, into one of ours."""
    for name, part in zip(sources, weight.chunk(len(sources)), strict=True):
        if name not in tensors:
            raise _missing(name)
        if tensors[name].squeeze().shape != part.squeeze().shape:
            raise InputError(f"{name} has shape {tuple(tensors[name].shape)}, but the rest need {tuple(part.shape)}.")
        part.copy_(tensors[name].reshape(part.shape))


class Released(dict[str, Tensor]):
    """A file's tensors, without the prefixes that its kind of container gives them."""

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Released":
        return cls({_PREFIX.sub("", name): tensor for name, tensor in tensors.items()})

    def without(self, prefixes: tuple[str, ...]) -> "Released":
        return Released({name: tensor for name, tensor in self.items() if not name.startswith(prefixes)})

    @property
    def words(self) -> int:
        return self.size("embeddings.word_embeddings")

    def heads(self, given: int | None) -> int:
        hidden = self.size("embeddings.word_embeddings", 1)
        if given is None and hidden % _HEAD_WIDTH:
            raise InputError(f"no tensor tells how many attention heads a model {hidden} wide has. Pass --heads.")
        return hidden // _HEAD_WIDTH if given is None else given

    def has(self, prefixes: tuple[str, ...]) -> bool:
        return any(name.startswith(prefixes) for name in self)

    def size(self, module: str, axis: int = 0, otherwise: int | None = None) -> int:
        if (name := f"{module}.weight") in self and self[name].ndim == 2:
            return self[name].shape[axis]
        if otherwise is None:
            raise _missing(name)
        return otherwise

    def layers(self, stack: str) -> int:
        return len({name.removeprefix(stack).partition(".")[0] for name in self if name.startswith(stack)})


def _missing(name: str) -> InputError:
    return InputError(f"the tensor {name} is missing. Give a whole checkpoint of the right kind.")


class ReleasedFile(NamedTuple):
    tensors: Released
    trained: Mapping[str, bool]  # whether each bias ever had a gradient; empty unless the file has an optimiser's state


def read_released(path: Path) -> ReleasedFile:
    try:
        if path.suffix.lower() == ".safetensors":
            return ReleasedFile(Released.of(safetensors.torch.load_file(path)), {})
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            "it is damaged, or it holds more than tensors, and unpickling that could run code. "
            "If you trust it, load it yourself and save only its tensors."
        ) from None
    except (OSError, EOFError, RuntimeError, IndexError, KeyError, ValueError, SafetensorError) as error:
        raise InputError(f"cannot read it ({getattr(error, 'strerror', None) or error}). Download it again.") from None
    parts = [content]
    if isinstance(content, dict) and "vln_bert" in content:
        parts = [
            part.get("state_dict") for name in ("vln_bert", "critic") if isinstance(part := content.get(name), dict)
        ]
    if not all(isinstance(part, dict) and all(map(torch.is_tensor, part.values())) for part in parts):
        raise InputError("it holds neither named tensors nor `vln_bert` and `critic`. Give a released checkpoint.")
    tensors = Released.of({str(name): tensor for part in parts for name, tensor in part.items()})
    return ReleasedFile(tensors, _trained_biases(content.get("vln_bert")))


def _trained_biases(network: Any) -> dict[str, bool]:
    """An optimiser lists the weights in the network's order, and keeps averages of the gradients that they have had."""
    try:
        names = [_PREFIX.sub("", name) for name in network["state_dict"] if not name.endswith("position_ids")]
        (group,) = network["optimizer"]["param_groups"]
        states = [network["optimizer"]["state"].get(number, {}) for number in group["params"]]
        trained = {
            name: any(torch.is_tensor(value) and value.ndim > 0 and bool(value.any()) for value in state.values())
            for name, state in zip(names, states, strict=True)
            if name.endswith(".bias")
        }
    except (LookupError, TypeError, ValueError, AttributeError):  # it has no optimiser of the usual form
        return {}
    return trained if any(trained.values()) else {}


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
