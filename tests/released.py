"""Checkpoints laid out as HAMT's and GELA's released files are, with random weights."""

import torch

FULL = {"hidden": 768, "inner": 3072, "words": 30522, "places": 512, "image": 768, "layers": (9, 2, 4)}
TINY = {"hidden": 64, "inner": 32, "words": 200, "places": 128, "image": 8, "layers": (1, 1, 2)}


def _linear(name, outputs, inputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _norm(name, hidden):
    return {f"{name}.weight": (hidden,), f"{name}.bias": (hidden,)}


def _attention(name, inner, hidden):
    shapes = _linear(f"{name}.output.dense", hidden, hidden) | _norm(f"{name}.output.LayerNorm", hidden)
    for part in ("query", "key", "value"):
        shapes |= _linear(f"{name}.{inner}.{part}", hidden, hidden)
    return shapes


def _feed_forward(expand, output, hidden, inner):
    shapes = _linear(f"{expand}.dense", inner, hidden) | _linear(f"{output}.dense", hidden, inner)
    return shapes | _norm(f"{output}.LayerNorm", hidden)


def _head(name, outputs, hidden, last=4, inputs=1):
    shapes = _linear(f"{name}.net.0", hidden, inputs * hidden) | _norm(f"{name}.net.2", hidden)
    return shapes | _linear(f"{name}.net.{last}", outputs, hidden)


def _backbone(hidden, inner, words, places, image, layers):
    tables = {"embeddings.word": words, "embeddings.position": places, "embeddings.token_type": 2}
    shapes = {f"{name}_embeddings.weight": (rows, hidden) for name, rows in tables.items()}
    shapes |= {
        "img_embeddings.nav_type_embedding.weight": (3, hidden),
        "hist_embeddings.cls_token": (1, 1, hidden),
        "hist_embeddings.type_embedding.weight": (1, hidden),
        "hist_embeddings.position_embeddings.weight": (50, hidden),
    }
    for name in ("embeddings.LayerNorm", "img_embeddings.layer_norm", "hist_embeddings.layer_norm"):
        shapes |= _norm(name, hidden)
    for pair in ("img_embeddings.", "hist_embeddings.", "hist_embeddings.pano_"):
        for kind, width in (("img", image), ("ang", 4)):
            shapes |= _linear(f"{pair}{kind}_linear", hidden, width) | _norm(f"{pair}{kind}_layer_norm", hidden)
    for stack, count in zip(("encoder", "hist_embeddings.pano_encoder"), layers, strict=False):
        for block in (f"{stack}.layer.{n}" for n in range(count)):
            shapes |= _attention(f"{block}.attention", "self", hidden)
            shapes |= _feed_forward(f"{block}.intermediate", f"{block}.output", hidden, inner)
    for layer in (f"encoder.x_layers.{n}" for n in range(layers[2])):
        shapes |= _attention(f"{layer}.visual_attention", "att", hidden)
        for side in (f"{layer}.lang", f"{layer}.visn"):
            shapes |= _attention(f"{side}_self_att", "self", hidden)
            shapes |= _feed_forward(f"{side}_inter", f"{side}_output", hidden, inner)
    return shapes


def _filled(shapes, prefix=""):
    generator = torch.Generator().manual_seed(len(shapes))
    noise = {name: 0.02 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {prefix + name: each + (each.ndim == 1 and name.endswith("weight")) for name, each in noise.items()}


def pretraining_file(sizes, grounded=True):
    """GELA's; or HAMT's, which has no grounding heads."""
    hidden, words, mlm = sizes["hidden"], sizes["words"], "mlm_head.predictions"
    heads = _linear(f"{mlm}.transform.dense", hidden, hidden) | _norm(f"{mlm}.transform.LayerNorm", hidden)
    heads |= {f"{mlm}.bias": (words,)} | _head("next_action", 1, hidden) | _head("regress_action", 3, hidden)
    heads |= _head("sprel_head", 2, hidden, inputs=2)
    heads |= _head("image_classifier", 1000, hidden, last=3) | _head("itm_head", 1, hidden, last=3)
    if grounded:
        heads |= _head("bbox_head", 4, hidden) | _head("span_head", 100, hidden)
        heads |= _linear("con_projection_image", 64, hidden) | _linear("con_projection_text", 64, hidden)
        for name in ("land_att", "span_att"):
            heads |= {f"{name}.linear_in.weight": (hidden, hidden), f"{name}.linear_out.weight": (hidden, 2 * hidden)}
    tensors = _filled(_backbone(**sizes), "bert.") | _filled(heads)
    return tensors | {f"{mlm}.decoder.weight": tensors["bert.embeddings.word_embeddings.weight"]}


def fine_tuning_file(sizes):
    network = _filled(_backbone(**sizes) | _head("next_action", 1, sizes["hidden"]), "module.vln_bert.")
    critic = _filled(_linear("state2value.0", 512, sizes["hidden"]) | _linear("state2value.3", 1, 512), "module.")
    optimiser = torch.optim.AdamW([torch.zeros(1)]).state_dict()
    parts = {"vln_bert": network, "critic": critic}
    return {name: {"epoch": 1, "state_dict": part, "optimizer": optimiser} for name, part in parts.items()}
