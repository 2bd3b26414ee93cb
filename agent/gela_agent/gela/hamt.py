"""A policy from tensors under the names of HAMT's and GELA's fine-tuning checkpoints."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from gela_agent.gela.config import GelaConfig
from gela_agent.gela.policy import GelaPolicy
from gela_agent.interface import Interface

# Applied in order, these turn their names into ours.
_RENAMES = (
    (r"^(module\.)?(vln_bert\.)?", ""),
    (r"^state2value", "critic"),
    (r"^next_action\.net", "network.action_head"),
    (r"^embeddings\.token_type_embeddings", "network.token_types"),
    (r"^embeddings\.(word|position)_embeddings", r"network.text.\1s"),
    (r"^embeddings", "network.text"),
    (r"^encoder\.layer", "network.text.blocks"),
    (r"^encoder\.x_layers", "network.layers"),
    (r"^img_embeddings", "observation"),
    (r"^hist_embeddings", "history"),
    (r"nav_type_embedding", "kinds"),
    (r"type_embedding", "token_type"),
    (r"position_embeddings", "steps"),
    (r"cls_token", "cls"),
    (r"pano_encoder\.layer", "panorama.blocks"),
    (r"pano_", "panorama."),
    (r"img_(linear|layer_norm)", r"image.\1"),
    (r"ang_(linear|layer_norm)", r"angle.\1"),
    (r"visual_attention", "across"),
    (r"lang_", "text."),
    (r"visn_", "vision."),
    (r"self_att", "attention"),
    (r"\.(self|att)\.", "."),
    (r"\.inter(mediate)?\.dense", ".feed_forward.expand"),
    (r"(?<!attention)(?<!across)\.output\.", ".feed_forward.output."),
    (r"output\.dense", "output"),
    (r"(output\.)?LayerNorm|layer_norm", "norm"),
)


def policy_from_hamt(tensors: Mapping[str, Tensor], heads: int, dialog: bool) -> GelaPolicy:
    """Sizes are read from the tensors. None of them tells the number of heads, or if this is the CVDN mode."""
    weights = {_our_name(name): tensor for name, tensor in tensors.items()}
    for name in [name for name in weights if ".key." in name]:
        key, value = weights.pop(name), weights.pop(name.replace(".key.", ".value."))
        weights[name.replace(".key.", ".key_value.")] = torch.cat([key, value])
    weights["history.cls"] = weights["history.cls"][0]

    def rows(name: str) -> int:
        return len(weights[f"{name}.weight"])

    def layers(stack: str) -> int:
        return len({match[1] for name in weights if (match := re.match(rf"{stack}\.(\d+)", name))})

    config = GelaConfig(
        hidden=rows("observation.norm"),
        heads=heads,
        feed_forward=rows("network.layers.0.vision.feed_forward.expand"),
        text_layers=layers("network.text.blocks"),
        panorama_layers=layers("history.panorama.blocks"),
        cross_layers=layers("network.layers"),
        critic_hidden=rows("critic.0"),
        text_positions=rows("network.text.positions"),
        history_steps=rows("history.steps"),
        text_sees_vision=not dialog,
    )
    interface = Interface(
        task="cvdn" if dialog else "r2r",
        actions=14,
        feature_width=weights["observation.image.linear.weight"].shape[1],
        vocabulary_size=rows("network.text.words"),
        vocabulary=None,
        max_tokens=min(100 if dialog else 60, config.text_positions),
        truncation="hamt",
    )
    policy = GelaPolicy(interface, config)
    policy.load_state_dict(weights)
    return policy.eval()


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
