"""Importing the checkpoints that DUET, ScaleVLN and SRDF released."""

import re

import torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.importers.hamt_names import WeightNames, attention_names, block_names
from gela_agent.importers.released import XLM_R_WORDS, Fusion, Released, ReleasedFile, TrainingArgs, fill
from gela_agent.interface import Interface
from gela_agent.policies.map.policy import MapPolicy
from gela_core import InputError
from gela_envs.indoor.maps.world import most_nodes
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.indoor.tasks.reverie import REVERIE

# A critic that was never trained, what only pre-training uses, and a buffer of later transformers.
_UNUSED = ("state2value.", "mlm_head.", "image_classifier.", "token_type_embedding.", "embeddings.position_ids")
_PRETRAINING_LAYERS = re.compile(r"(local|global)_encoder\.encoder\.x_layers\.\d+\.lang_")
_MODULES = {
    "panorama.image.linear": "img_embeddings.img_linear",
    "panorama.image.norm": "img_embeddings.img_layer_norm",
    "panorama.object_image.linear": "img_embeddings.obj_linear",
    "panorama.object_image.norm": "img_embeddings.obj_layer_norm",
    "panorama.place.linear": "img_embeddings.loc_linear",
    "panorama.place.norm": "img_embeddings.loc_layer_norm",
    "panorama.kinds": "img_embeddings.nav_type_embedding",
    "panorama.norm": "img_embeddings.layer_norm",
    "panorama.final_norm": "img_embeddings.pano_encoder.norm",
    "embedding.view_position.linear": "local_encoder.vp_pos_embeddings.0",
    "embedding.view_position.norm": "local_encoder.vp_pos_embeddings.1",
    "embedding.node_position.linear": "global_encoder.gmap_pos_embeddings.0",
    "embedding.node_position.norm": "global_encoder.gmap_pos_embeddings.1",
    "embedding.steps": "global_encoder.gmap_step_embeddings",
    "network.nearness": "global_encoder.sprel_linear",
    "network.on_map.head": "global_sap_head.net",
    "network.in_view.head": "local_sap_head.net",
    "network.share": "sap_fuse_linear.net",
    "objects": "og_head.net",
}
_PANORAMA_LAYER = {
    "attention.output": "self_attn.out_proj",
    "attention.norm": "norm1",
    "feed_forward.expand": "linear1",
    "feed_forward.output": "linear2",
    "feed_forward.norm": "norm2",
}
_STACKED = re.compile(r"panorama\.blocks\.(\d+)\.attention\.(query|key_value)\.(weight|bias)")
_PANORAMA_LAYERS = "img_embeddings.pano_encoder.layers."


def is_duet(found: Released) -> bool:
    return found.has(("global_encoder.", "local_encoder."))


def require_duet_task(found: Released, task: str) -> None:
    """Refuse a task that the file cannot do. The others all take one network, and the same length of text."""
    if task == "reverie" and not found.has(("og_head.",)):
        raise InputError("it has no og_head to name objects. Import it with --task r2r; --init then adds one.")
    if task == "rxr":
        raise InputError(
            "DUET has no model for RxR's three languages. Import it with --task r2r; it can then be evaluated in RxR, "
            "with BERT's tokenizer."
        )


def policy_from_duet(file: ReleasedFile, heads: int | None, args: TrainingArgs) -> MapPolicy:
    """Sizes are read from the tensors. It has no critic, and none of pre-training's heads."""
    used = file.tensors.without(_UNUSED)
    found = Released({name: each for name, each in used.items() if not _PRETRAINING_LAYERS.match(name)})
    if found.words == XLM_R_WORDS:
        raise InputError("it has XLM-R's word table. Give one of DUET's models that read BERT's, as the released do.")
    config = _config(found, heads, _fusion(file, args))
    policy, names, unread = MapPolicy(_interface(found, config, args), config), _DuetNames(config), set(found)
    for ours, weight in policy.state_dict().items():
        if stacked := _STACKED.fullmatch(ours):
            sources: tuple[str, ...] = (f"{_PANORAMA_LAYERS}{stacked[1]}.self_attn.in_proj_{stacked[3]}",)
            _fill_from_stack(weight, stacked[2] == "query", sources, found, config.hidden)
        else:
            sources = names.of(ours)
            fill(weight, sources, found)
        unread -= set(sources)
    if unread:
        raise InputError(f"unknown tensor {min(unread)} ({len(unread)} in all). Give a DUET or ScaleVLN checkpoint.")
    return policy.eval()


def _fill_from_stack(weight: Tensor, query: bool, sources: tuple[str, ...], found: Released, hidden: int) -> None:
    """PyTorch's attention keeps the queries', keys' and values' weights in one tensor."""
    stack = torch.empty(3 * hidden, *weight.shape[1:])
    fill(stack, sources, found)
    weight.copy_(stack[:hidden] if query else stack[hidden:])


class _DuetNames(WeightNames):
    def __init__(self, config: GelaConfig) -> None:
        layers = {
            f"panorama.blocks.{n}.{ours}": f"{_PANORAMA_LAYERS}{n}.{theirs}"
            for n in range(config.panorama_layers)
            for ours, theirs in _PANORAMA_LAYER.items()
        }
        super().__init__(_MODULES | layers)
        for n in range(config.text_layers):
            self._names |= block_names(f"network.text.blocks.{n}", f"lang_encoder.layer.{n}.")
        for branch, encoder in (("on_map", "global"), ("in_view", "local")):
            for n in range(config.cross_layers):
                ours, theirs = f"network.{branch}.layers.{n}", f"{encoder}_encoder.encoder.x_layers.{n}"
                self._names |= attention_names(f"{ours}.across", f"{theirs}.visual_attention", "att")
                self._names |= block_names(f"{ours}.vision", f"{theirs}.visn_", "self_att", "inter")


def _fusion(file: ReleasedFile, args: TrainingArgs) -> Fusion:
    """Three of the four modes have the same tensors. A branch that does not act gives its head no gradient."""
    if args.fusion:
        return args.fusion
    if file.tensors.has(("sap_fuse_linear.",)):
        return "dynamic"
    on_map, in_view = (file.trained.get(f"{branch}_sap_head.net.0.bias") for branch in ("global", "local"))
    if file.tensors.has(("mlm_head.",)) or (on_map and in_view):  # pre-training teaches both
        return "avg"
    if on_map or in_view:
        return "global" if on_map else "local"
    raise InputError(
        "it has no sap_fuse_linear, and nothing tells which of its branches act. Give `gela import` its "
        '--training-args, which may be just {"fusion": "avg"}, or "global" or "local".'
    )


def _config(found: Released, heads: int | None, fusion: Fusion) -> GelaConfig:
    return GelaConfig(
        hidden=found.size("embeddings.word_embeddings", 1),
        heads=found.heads(heads),
        feed_forward=found.size("local_encoder.encoder.x_layers.0.visn_inter.dense"),
        text_layers=found.layers("lang_encoder.layer."),
        panorama_layers=found.layers(_PANORAMA_LAYERS),
        cross_layers=found.layers("local_encoder.encoder.x_layers."),
        critic_hidden=0,
        text_positions=found.size("embeddings.position_embeddings"),
        history_steps=found.size("global_encoder.gmap_step_embeddings"),
        text_sees_vision=False,
        fusion=fusion,
        graph_attention=found.has(("global_encoder.sprel_linear.",)),
    )


def _interface(found: Released, config: GelaConfig, args: TrainingArgs) -> Interface:
    """An object head makes it REVERIE's. Objects share the views' layer, unless they have another width."""
    width, has_objects = found.size("img_embeddings.img_linear", 1), found.has(("og_head.",))
    options = (REVERIE if has_objects else R2R).options()
    objects, nodes = getattr(options, "max_objects", 0), most_nodes(options.max_steps, options.max_candidates)
    usual_tokens = 100 if found.has(("img_embeddings.obj_linear.",)) else 200  # the former in ScaleVLN's REVERIE
    return Interface(
        task=options.task.name,
        actions=1 + options.max_candidates + objects + nodes,
        feature_width=width,
        vocabulary_size=found.words,
        vocabulary=None,
        max_tokens=min(args.max_instr_len or usual_tokens, config.text_positions),
        truncation="hamt",
        objects=objects,
        object_width=found.size("img_embeddings.obj_linear", 1, otherwise=width) * has_objects,
        map_nodes=nodes,
        map_steps=options.max_steps,
    )
