"""What HAMT, GELA and BERT call each of our weights."""

from collections.abc import Mapping

from gela_agent.backbone.config import GelaConfig

Names = dict[str, tuple[str, ...]]  # our module or tensor, and theirs; several of theirs are stacked

_HEADS = {
    "heads.mlm.dense": "mlm_head.predictions.transform.dense",
    "heads.mlm.norm": "mlm_head.predictions.transform.LayerNorm",
    "heads.mlm": "mlm_head.predictions",
    "heads.mrc": "image_classifier.net",
    "heads.itm": "itm_head.net",
    "heads.sar": "regress_action.net",
    "heads.sprel": "sprel_head.net",
    "heads.epp": "span_head.net",
    "heads.lbp": "bbox_head.net",
    "heads.elsa_views": "con_projection_image",
    "heads.elsa_words": "con_projection_text",
}
_TEXT = {
    "network.token_types": "embeddings.token_type_embeddings",
    "network.text.words": "embeddings.word_embeddings",
    "network.text.positions": "embeddings.position_embeddings",
    "network.text.norm": "embeddings.LayerNorm",
}
_SINGLES = {
    "network.action_head": "next_action.net",
    "observation.kinds": "img_embeddings.nav_type_embedding",
    "observation.norm": "img_embeddings.layer_norm",
    "history.cls": "hist_embeddings.cls_token",
    "history.token_type": "hist_embeddings.type_embedding",
    "history.steps": "hist_embeddings.position_embeddings",
    "history.norm": "hist_embeddings.layer_norm",
    "critic": "state2value",
}
_PAIRS = {"observation": "img_embeddings.", "history": "hist_embeddings.", "history.panorama": "hist_embeddings.pano_"}


class WeightNames:
    def __init__(self, modules: Mapping[str, str]) -> None:
        self._names: Names = {ours: (theirs,) for ours, theirs in {**_TEXT, **modules}.items()}

    def of(self, tensor: str) -> tuple[str, ...]:
        module = tensor
        while module and module not in self._names:
            module = module.rpartition(".")[0]
        return tuple(theirs + tensor.removeprefix(module) for theirs in self._names[module])


class HamtNames(WeightNames):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__(_SINGLES | _HEADS)
        for ours, theirs in _PAIRS.items():
            for kind, short in (("image", "img"), ("angle", "ang")):
                self._names[f"{ours}.{kind}.linear"] = (f"{theirs}{short}_linear",)
                self._names[f"{ours}.{kind}.norm"] = (f"{theirs}{short}_layer_norm",)
        for ours, theirs, layers in (
            ("network.text.blocks", "encoder.layer", config.text_layers),
            ("history.panorama.blocks", "hist_embeddings.pano_encoder.layer", config.panorama_layers),
        ):
            for n in range(layers):
                self._names |= block_names(f"{ours}.{n}", f"{theirs}.{n}.")
        for n in range(config.cross_layers):
            ours, theirs = f"network.layers.{n}", f"encoder.x_layers.{n}"
            self._names |= attention_names(f"{ours}.across", f"{theirs}.visual_attention", "att")
            self._names |= block_names(f"{ours}.text", f"{theirs}.lang_", "self_att", "inter")
            self._names |= block_names(f"{ours}.vision", f"{theirs}.visn_", "self_att", "inter")


def attention_names(ours: str, theirs: str, inner: str) -> Names:
    return {
        f"{ours}.query": (f"{theirs}.{inner}.query",),
        f"{ours}.key_value": (f"{theirs}.{inner}.key", f"{theirs}.{inner}.value"),
        f"{ours}.output": (f"{theirs}.output.dense",),
        f"{ours}.norm": (f"{theirs}.output.LayerNorm",),
    }


def block_names(ours: str, prefix: str, attention: str = "attention", expand: str = "intermediate") -> Names:
    return attention_names(f"{ours}.attention", prefix + attention, "self") | {
        f"{ours}.feed_forward.expand": (f"{prefix}{expand}.dense",),
        f"{ours}.feed_forward.output": (f"{prefix}output.dense",),
        f"{ours}.feed_forward.norm": (f"{prefix}output.LayerNorm",),
    }
