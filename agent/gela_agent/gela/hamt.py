"""Importing the checkpoints that HAMT and GELA released."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.gela.hamt_names import HamtNames
from gela_agent.gela.policy import GelaPolicy
from gela_agent.interface import Interface, ProxySizes
from gela_core import InputError

_PREFIX = re.compile(r"^(module\.)?(vln_bert\.|bert\.)?")
# The end-to-end ViT, layers that were never used, a copy of the word table, and a buffer of later transformers.
_UNUSED = ("vision_backbone.", "land_att.", "span_att.", "mlm_head.predictions.decoder.", "embeddings.position_ids")
_GROUNDING_HEADS = ("span_head.", "bbox_head.", "con_projection_")  # HAMT's own files have none
_PROXY_HEADS = ("mlm_head.", "image_classifier.", "itm_head.", "regress_action.", "sprel_head.", *_GROUNDING_HEADS)
_HEAD_WIDTH = 64


def import_policy(path: Path, heads: int | None, dialog: bool) -> GelaPolicy:
    """From a pre-training or a fine-tuning file, or from the same tensors as safetensors."""
    try:
        return policy_from_hamt(_read(path), heads, dialog)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def policy_from_hamt(tensors: Mapping[str, Tensor], heads: int | None, dialog: bool) -> GelaPolicy:
    """Sizes are read from the tensors. None of them tells the number of heads, or if this is the CVDN mode.

    A pre-training file gets a fresh critic, and one of HAMT's gets fresh grounding heads.
    """
    named = {_PREFIX.sub("", name): tensor for name, tensor in tensors.items()}
    found = _Tensors({name: tensor for name, tensor in named.items() if not name.startswith(_UNUSED)})
    config, pretraining = _config(found, heads, dialog), found.has(_PROXY_HEADS)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        policy = GelaPolicy(_interface(found, config, dialog, pretraining), config)
    fresh = tuple(group for group in (_GROUNDING_HEADS, ("state2value.",)) if pretraining and not found.has(group))
    names, unread = HamtNames(config), set(found)
    for ours, weight in policy.state_dict().items():
        sources = names.of(ours)
        if not any(sources[0].startswith(group) for group in fresh):
            fill(weight, sources, found)
            unread -= set(sources)
    if unread:
        raise InputError(f"unknown tensor {min(unread)} ({len(unread)} in all). Give a HAMT or GELA checkpoint.")
    return policy.eval()


def fill(weight: Tensor, sources: tuple[str, ...], tensors: Mapping[str, Tensor]) -> None:
    """Copy tensors of theirs, stacked, into one of ours."""
    for name, part in zip(sources, weight.chunk(len(sources)), strict=True):
        if name not in tensors:
            raise _missing(name)
        if tensors[name].squeeze().shape != part.squeeze().shape:
            raise InputError(f"{name} has shape {tuple(tensors[name].shape)}, but the rest need {tuple(part.shape)}.")
        part.copy_(tensors[name].reshape(part.shape))


class _Tensors(dict[str, Tensor]):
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


def _config(found: _Tensors, heads: int | None, dialog: bool) -> GelaConfig:
    hidden = found.size("embeddings.word_embeddings", 1)
    if heads is None and hidden % _HEAD_WIDTH:
        raise InputError(f"no tensor tells how many attention heads a model {hidden} wide has. Pass --heads.")
    return GelaConfig(
        hidden=hidden,
        heads=hidden // _HEAD_WIDTH if heads is None else heads,
        feed_forward=found.size("encoder.x_layers.0.visn_inter.dense"),
        text_layers=found.layers("encoder.layer."),
        panorama_layers=found.layers("hist_embeddings.pano_encoder.layer."),
        cross_layers=found.layers("encoder.x_layers."),
        critic_hidden=found.size("state2value.0", otherwise=GelaConfig.critic_hidden),
        text_positions=found.size("embeddings.position_embeddings"),
        history_steps=found.size("hist_embeddings.position_embeddings"),
        text_sees_vision=not dialog,
    )


def _interface(found: _Tensors, config: GelaConfig, dialog: bool, pretraining: bool) -> Interface:
    places = found.size("span_head.net.4", otherwise=100)
    return Interface(
        task="cvdn" if dialog else "r2r",
        actions=14,
        feature_width=found.size("img_embeddings.img_linear", 1),
        vocabulary_size=found.size("embeddings.word_embeddings"),
        vocabulary=None,
        max_tokens=min(100 if dialog else 60, config.text_positions),
        truncation="hamt",
        proxy=ProxySizes(places, found.size("image_classifier.net.3")) if pretraining else None,
    )


def _read(path: Path) -> Mapping[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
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
        raise InputError("it holds neither named tensors nor `vln_bert` and `critic`. Give a HAMT or GELA checkpoint.")
    return {str(name): tensor for part in parts for name, tensor in part.items()}
