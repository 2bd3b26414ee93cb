"""Checkpoints laid out as HAMT's, GELA's, DUET's and ScaleVLN's released files are, with random weights."""

import numpy as np
import torch

from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.gel_writer import GelPhrase, GelWriter
from gela_envs.indoor.tasks.r2r import R2R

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


def _duet(hidden, inner, words, places, image, layers, sides=("visn",)):
    tables = {"embeddings.word": words, "embeddings.position": places, "embeddings.token_type": 2}
    shapes = {f"{name}_embeddings.weight": (rows, hidden) for name, rows in tables.items()}
    shapes |= {"img_embeddings.nav_type_embedding.weight": (3, hidden)} | _norm("embeddings.LayerNorm", hidden)
    shapes |= {"global_encoder.gmap_step_embeddings.weight": (100, hidden)} | _linear(
        "global_encoder.sprel_linear", 1, 1
    )
    shapes |= _linear("img_embeddings.img_linear", hidden, image) | _linear("img_embeddings.loc_linear", hidden, 7)
    for name in ("img_layer_norm", "loc_layer_norm", "layer_norm", "pano_encoder.norm"):
        shapes |= _norm(f"img_embeddings.{name}", hidden)
    for name, width in (("local_encoder.vp", 14), ("global_encoder.gmap", 7)):
        shapes |= _linear(f"{name}_pos_embeddings.0", hidden, width) | _norm(f"{name}_pos_embeddings.1", hidden)
    for block in (f"lang_encoder.layer.{n}" for n in range(layers[0])):
        shapes |= _attention(f"{block}.attention", "self", hidden)
        shapes |= _feed_forward(f"{block}.intermediate", f"{block}.output", hidden, inner)
    for block in (f"img_embeddings.pano_encoder.layers.{n}" for n in range(layers[1])):
        shapes |= {
            f"{block}.self_attn.in_proj_weight": (3 * hidden, hidden),
            f"{block}.self_attn.in_proj_bias": (3 * hidden,),
        }
        shapes |= _linear(f"{block}.self_attn.out_proj", hidden, hidden) | _linear(f"{block}.linear1", inner, hidden)
        shapes |= (
            _linear(f"{block}.linear2", hidden, inner)
            | _norm(f"{block}.norm1", hidden)
            | _norm(f"{block}.norm2", hidden)
        )
    for layer in (f"{branch}_encoder.encoder.x_layers.{n}" for branch in ("local", "global") for n in range(layers[2])):
        shapes |= _attention(f"{layer}.visual_attention", "att", hidden)
        for side in (f"{layer}.{side}" for side in sides):
            shapes |= _attention(f"{side}_self_att", "self", hidden)
            shapes |= _feed_forward(f"{side}_inter", f"{side}_output", hidden, inner)
    return shapes


def _duet_heads(hidden, objects):
    shapes = _head("sap_fuse_linear", 1, hidden, last=3, inputs=2)
    for name in ("global_sap_head", "local_sap_head", *["og_head"] * objects):
        shapes |= _head(name, 1, hidden, last=3)
    return shapes


def duet_file(sizes, objects=False):
    """A fine-tuned one."""
    return fine_tuning_file(sizes, _duet(**sizes) | _duet_heads(sizes["hidden"], objects))


def scalevln_file(sizes, object_width=0):
    """A pre-trained one, without MRC. Its objects' features have a width and a layer of their own."""
    hidden, mlm, network = sizes["hidden"], "mlm_head.predictions", _duet(**sizes, sides=("visn", "lang"))
    heads = _linear(f"{mlm}.transform.dense", hidden, hidden) | _norm(f"{mlm}.transform.LayerNorm", hidden)
    heads |= {f"{mlm}.bias": (sizes["words"],), f"{mlm}.decoder.weight": (sizes["words"], hidden)}
    if object_width:
        network |= _linear("img_embeddings.obj_linear", hidden, object_width) | _norm(
            "img_embeddings.obj_layer_norm", hidden
        )
        network |= {"token_type_embedding.weight": (2, hidden)}
    return _filled(network, "bert.") | _filled(heads | _duet_heads(hidden, bool(object_width)))


def fine_tuning_file(sizes, shapes=None):
    network = _filled(shapes or _backbone(**sizes) | _head("next_action", 1, sizes["hidden"]), "module.vln_bert.")
    critic = _filled(_linear("state2value.0", 512, sizes["hidden"]) | _linear("state2value.3", 1, 512), "module.")
    optimiser = torch.optim.AdamW([torch.zeros(1)]).state_dict()
    parts = {"vln_bert": network, "critic": critic}
    return {name: {"epoch": 1, "state_dict": part, "optimizer": optimiser} for name, part in parts.items()}


def after_a_step(content, idle=None):
    """A fine-tuning file with its optimiser's state. Weights with `idle` in their names have had no gradient."""
    weights = {name: each.clone() for name, each in content["vln_bert"]["state_dict"].items()}
    for name, weight in weights.items():
        weight.grad = None if idle and idle in name else torch.ones_like(weight)
    optimiser = torch.optim.AdamW(weights.values())
    optimiser.step()
    return content | {"vln_bert": content["vln_bert"] | {"optimizer": optimiser.state_dict()}}


def paper_data(toy, width):
    """The toy as the paper's files: `_enc` annotations, PREVALENT, pre-training files, and features with logits."""
    world = R2R.options(**toy.options).open()
    labels = {"1_0": ("go right", [GelPhrase((3, 8), "right", "object", [(1, (1.9, 0.4, 0.1, 0.6))])])}
    line = GelWriter(world.vocabulary).line(world.dataset.buildings[0], [0, 1, 2, 3], 12, labels)
    record = toy.path(1, "ABCD", instr_encodings=line["instr_encodings"])
    for name in ("R2R_train", "R2R_val_unseen", "prevalent_aug_train"):
        toy.write(f"R2R/annotations/{name}_enc.json", [record])
    for name in ("train_gel", "val_unseen_gel", "train_prevalent_generated"):
        toy.write(f"R2R/annotations/pretrain/{name}.jsonl", line)
    values = np.random.default_rng(0).random((36, width + 1000), np.float32)
    write_features(toy.features, (("line", name, values) for name in "ABCDE"), logit_columns=1000)
    return ["--data", toy.root, "--features", toy.features]
