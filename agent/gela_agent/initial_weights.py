"""First weights for a new policy: from a checkpoint of either world, or from BERT."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.policy import Backbone
from gela_agent.checkpoint import Checkpoint
from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.importers.hamt_names import HamtNames
from gela_agent.importers.released import fill
from gela_agent.interface import Interface
from gela_agent.migrations.checkpoints import policy_for_weights
from gela_agent.policy import Policy
from gela_agent.registry import policy_class
from gela_core import InputError
from gela_core.identity.digests import differing
from gela_core.reading import read_json
from gela_envs.language.hub import BERT, model_file
from gela_envs.language.vocabulary import Vocabulary

# The settings that weights depend on: those of the network that both worlds share, and those of the rest.
_SHARED_SHAPE = (
    *("hidden", "heads", "feed_forward", "text_layers", "cross_layers"),
    *("pre_norm", "text_window", "gated_reading", "pointer", "text_encoder", "text_encoder_layers"),
    *("word_vectors", "text_shares", "block_norm_eps"),
)
_OWN_SHAPE = (
    *("panorama_layers", "critic_hidden", "text_positions", "history_steps", "extra_cues"),
    *("clause_ends", "recent_steps", "pooled_steps", "patch_tokens"),
    *("fusion", "graph_attention", "map_layers", "learned_return", "alignment_rank"),
)
# What can be added to a model that lacks it: a size, and its weights.
_ADDABLE = {"critic_hidden": "critic.", "alignment_rank": "alignment_cues."}
_SHARED_HEADS = ("heads.epp.", "heads.lbp.", "heads.elsa_")
_OPTIONAL = (
    *("heads.", "word_branches.", "objects.", "matching."),
    *("panorama.object_image.", "network.text.meanings.tuned."),
)
_WORDS = "network.text.words.weight"


def _with_settings(config: GelaConfig, checkpoint: Checkpoint, names: tuple[str, ...]) -> GelaConfig:
    if not issubclass(policy_class(checkpoint.blueprint.policy), Backbone):
        return config
    stored = msgspec.convert(checkpoint.blueprint.config, GelaConfig)
    rate = config.text_encoder_rate or stored.text_encoder_rate  # a tuned encoder's weights would be lost if it froze
    changes: dict[str, Any] = {"text_encoder_rate": rate}
    if stored.pointer:  # which takes the place of clause numbers
        changes["clause_ends"] = ()
    kept = (name for name in names if name not in _ADDABLE or getattr(stored, name))
    return replace(config, **changes | {name: getattr(stored, name) for name in kept})


def _copy_rows(source: Tensor, target: Tensor) -> None:
    target[: len(source)] = source[: len(target)]


@dataclass(frozen=True)
class _SameWorld:
    """Gives every weight. Only `_OPTIONAL` ones may come, go or grow, and `_ADDABLE` ones that it lacks."""

    checkpoint: Checkpoint

    @property
    def interface(self) -> Interface:
        return self.checkpoint.blueprint.interface

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.interface.vocabulary

    def shaped(self, config: GelaConfig) -> GelaConfig:
        shaped = _with_settings(config, self.checkpoint, _SHARED_SHAPE + _OWN_SHAPE)
        # A fine-tuned model whose text never saw vision has not trained the layers through which it would.
        if not self.interface.proxy and self.checkpoint.blueprint.config.get("text_sees_vision") is False:
            return replace(shaped, text_sees_vision=False)
        return shaped

    def give(self, policy: Policy) -> None:
        weights = self.checkpoint.weights
        if isinstance(policy, Backbone):
            stored = self.checkpoint.blueprint.config
            optional = (*_OPTIONAL, *(part for size, part in _ADDABLE.items() if not stored.get(size)))
            heads = {name: weight for name, weight in policy.state_dict().items() if name.startswith(optional)}
            for name in heads.keys() & weights.keys():
                if weights[name].shape[1:] == heads[name].shape[1:]:
                    _copy_rows(weights[name], heads[name])
            weights = {name: weight for name, weight in weights.items() if not name.startswith(optional)} | heads
        replace(self.checkpoint, weights=weights).load_into(policy)


@dataclass(frozen=True)
class _OtherWorld:
    """Gives the text and cross-modal layers, the action and grounding heads, and the words that both worlds know."""

    checkpoint: Checkpoint
    interface = None

    @property
    def vocabulary(self) -> Vocabulary | None:
        blueprint = self.checkpoint.blueprint
        return blueprint.interface.vocabulary if blueprint.config.get("text_encoder") else None

    def shaped(self, config: GelaConfig) -> GelaConfig:
        return _with_settings(config, self.checkpoint, _SHARED_SHAPE)

    def give(self, policy: Policy) -> None:
        theirs, ours = self.checkpoint.weights, policy.state_dict()
        if not isinstance(policy, Backbone) or "network.text.norm.weight" not in theirs:
            raise InputError(
                f"{self.checkpoint.path} is from another world or encoder, and only GELA has parts that both share."
            )
        for name in ours.keys() & theirs.keys() - {_WORDS}:
            if name.startswith(("network.", "pointer.", *_SHARED_HEADS)):
                _copy_rows(theirs[name], ours[name])
        if policy.config.text_encoder:
            return
        known, wanted = (
            each.vocabulary or Vocabulary.load(BERT) for each in (self.checkpoint.blueprint.interface, policy.interface)
        )
        for row, token in enumerate(wanted.tokens):
            if known.ids.get(token, len(theirs[_WORDS])) < len(theirs[_WORDS]):
                ours[_WORDS][row] = theirs[_WORDS][known.ids[token]]


class Bert:
    """Gives its embeddings, its first layers and its word-prediction head. `model` is a hub name or a folder."""

    interface = None

    def __init__(self, model: str) -> None:
        self._model, self.vocabulary = model, Vocabulary.load(model)
        self._sizes = read_json(model_file(model, "config.json"), dict[str, Any], "a BERT model's config")
        self._weights: Path = model_file(model, "model.safetensors")
        if self._sizes.get("model_type") != "bert":
            raise InputError(f"{model} is a {self._sizes.get('model_type')} model. Only BERT has the same layers.")

    def shaped(self, config: GelaConfig) -> GelaConfig:
        sizes = self._sizes
        return replace(
            config,
            hidden=sizes["hidden_size"],
            heads=sizes["num_attention_heads"],
            feed_forward=sizes["intermediate_size"],
            text_layers=min(config.text_layers, sizes["num_hidden_layers"]),
            text_positions=sizes["max_position_embeddings"],
            pre_norm=False,
            text_window=0,
            clause_ends=(),
            pointer=False,
            text_encoder=None,
            word_vectors=None,
            alignment_rank=0,
            text_shares=0,
        )

    def give(self, policy: Policy) -> None:
        if not isinstance(policy, Backbone):
            raise InputError("Only GELA and the map policy can start from BERT. Leave out --init.")
        tensors = {_as_in_hamt(name): each for name, each in safetensors.torch.load_file(self._weights).items()}
        word_head = ["heads.mlm."] if "mlm_head.predictions.bias" in tensors else []
        parts = ("network.text.", "network.token_types.", *word_head)
        names = HamtNames(policy.config)
        try:
            for name, weight in policy.state_dict().items():
                if name.startswith(parts):
                    fill(weight, names.of(name), tensors)
        except InputError as error:
            raise InputError(f"{self._model}: {error}") from None


# Each has the `interface` and `vocabulary` that the new policy must keep, if any. `shaped` returns a config with the
# sizes of its weights, and `give` copies them into a policy.
InitialWeights = _SameWorld | _OtherWorld | Bert


def weights_from(eyes: Eyes | None, checkpoint: Checkpoint) -> InitialWeights:
    """Returns first weights for a policy with that frame encoder, or none.

    One with another encoder, as in real scenes after the built-in cities, is in another world.
    """
    theirs = checkpoint.blueprint.interface.eyes
    same_world = theirs is eyes
    if theirs and eyes:
        same_world = theirs.like(eyes) and not differing(checkpoint.trained_on, eyes.inputs)
    return _SameWorld(checkpoint) if same_world else _OtherWorld(checkpoint)


def policy_to_start(name: str, initial: InitialWeights | None) -> str:
    """Returns the name of the policy that a run builds, if it asks for `name` and starts from those weights."""
    return policy_for_weights(name, initial.checkpoint.blueprint.policy) if isinstance(initial, _SameWorld) else name


def _as_in_hamt(name: str) -> str:
    for theirs, hamts in ((r"^bert\.", ""), (r"^cls\.", "mlm_head."), ("gamma$", "weight"), ("beta$", "bias")):
        name = re.sub(theirs, hamts, name)
    return name
