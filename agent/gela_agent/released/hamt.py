"""Importing the checkpoints that HAMT and GELA released."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.gela.policy import GelaPolicy
from gela_agent.interface import Interface, ProxySizes
from gela_agent.released.hamt_names import HamtNames
from gela_agent.released.tensors import Released, fill
from gela_core import InputError

# The end-to-end ViT, layers that were never used, a copy of the word table, and a buffer of later transformers.
_UNUSED = ("vision_backbone.", "land_att.", "span_att.", "mlm_head.predictions.decoder.", "embeddings.position_ids")
_GROUNDING_HEADS = ("span_head.", "bbox_head.", "con_projection_")  # HAMT's own files have none
_PROXY_HEADS = ("mlm_head.", "image_classifier.", "itm_head.", "regress_action.", "sprel_head.", *_GROUNDING_HEADS)


def policy_from_hamt(tensors: Mapping[str, Tensor], heads: int | None, dialog: bool) -> GelaPolicy:
    """Sizes are read from the tensors. None of them tells the number of heads, or if this is the CVDN mode.

    A pre-training file gets a fresh critic, and one of HAMT's gets fresh grounding heads.
    """
    found = Released.of(tensors).without(_UNUSED)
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


def _config(found: Released, heads: int | None, dialog: bool) -> GelaConfig:
    return GelaConfig(
        hidden=found.size("embeddings.word_embeddings", 1),
        heads=found.heads(heads),
        feed_forward=found.size("encoder.x_layers.0.visn_inter.dense"),
        text_layers=found.layers("encoder.layer."),
        panorama_layers=found.layers("hist_embeddings.pano_encoder.layer."),
        cross_layers=found.layers("encoder.x_layers."),
        critic_hidden=found.size("state2value.0", otherwise=GelaConfig.critic_hidden),
        text_positions=found.size("embeddings.position_embeddings"),
        history_steps=found.size("hist_embeddings.position_embeddings"),
        text_sees_vision=not dialog,
    )


def _interface(found: Released, config: GelaConfig, dialog: bool, pretraining: bool) -> Interface:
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
