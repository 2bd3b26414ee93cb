"""Importing the checkpoints that HAMT and GELA released."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.importers.hamt_names import HamtNames
from gela_agent.importers.released import BERT_WORDS, UNKNOWN, XLM_R_WORDS, Released, ReleasedFile, TrainingArgs, fill
from gela_agent.interface import Interface, ProxySizes
from gela_agent.policies.hamt.policy import GelaPolicy
from gela_core import InputError
from gela_envs.language.hub import XLM_R
from gela_envs.language.vocabulary import Vocabulary

# The end-to-end ViT, layers that were never used, a copy of the word table, and a buffer of later transformers.
_UNUSED = ("vision_backbone.", "land_att.", "span_att.", "mlm_head.predictions.decoder.", "embeddings.position_ids")
_GROUNDING_HEADS = ("span_head.", "bbox_head.", "con_projection_")  # HAMT's own files have none
_PROXY_HEADS = ("mlm_head.", "image_classifier.", "itm_head.", "regress_action.", "sprel_head.", *_GROUNDING_HEADS)
_BY_WORD = ("embeddings.word_embeddings.weight", "mlm_head.predictions.bias")  # they have a row for each
_ACTION_CONTEXTS: dict[str, Literal["text", "history", "both", "none"]] = {
    "ob": "none",
    "ob_txt": "text",
    "ob_hist": "history",
    "ob_txt_hist": "both",
}


class _Script(NamedTuple):
    """How HAMT fine-tunes for a task."""

    max_tokens: int
    no_lang_ca: bool
    reads_xlm_r: bool = False


TASKS = {
    "r2r": _Script(60, no_lang_ca=False),
    "r4r": _Script(100, no_lang_ca=True),
    "cvdn": _Script(100, no_lang_ca=True),
    "rxr": _Script(250, no_lang_ca=True, reads_xlm_r=True),
}


def has_no_lang_ca(file: ReleasedFile, args: TrainingArgs) -> bool | None:
    """Return whether the text never attended to vision, or None if nothing tells.

    In that mode the last cross-modal layer's text block has no effect, and so it gets no gradient.
    """
    if args.no_lang_ca is not None:
        return args.no_lang_ca
    last = f"encoder.x_layers.{file.tensors.layers('encoder.x_layers.') - 1}"
    trained = file.trained.get(f"{last}.lang_output.dense.bias")
    return None if trained is None else not trained


def possible_tasks(file: ReleasedFile, args: TrainingArgs) -> tuple[list[str], str]:
    """Return the tasks that a file may be for, and what rules the others out."""
    if args.dataset in TASKS:
        return [args.dataset], f"its training_args.json names the dataset {args.dataset}"
    if file.tensors.words == XLM_R_WORDS:
        return [name for name, script in TASKS.items() if script.reads_xlm_r], "it has XLM-R's word table"
    tasks, reasons = list(TASKS), []
    if file.tensors.words == BERT_WORDS:
        tasks = [name for name in tasks if not TASKS[name].reads_xlm_r]
        reasons.append("it has BERT's word table")
    if (no_lang_ca := has_no_lang_ca(file, args)) is not None:
        tasks = [name for name in tasks if TASKS[name].no_lang_ca == no_lang_ca]
        reasons.append(f"it was trained {'with' if no_lang_ca else 'without'} no_lang_ca")
    return tasks, " and ".join(reasons)


def policy_from_hamt(
    tensors: Mapping[str, Tensor], heads: int | None, dialog: bool, task: str = "r2r", args: TrainingArgs = UNKNOWN
) -> GelaPolicy:
    """Sizes are read from the tensors. None of them tells the number of heads, or `dialog`, which is HAMT's
    `no_lang_ca`: the mode of CVDN, R4R and RxR.

    A pre-training file gets a fresh critic, and one of HAMT's gets fresh grounding heads.
    """
    found = Released.of(tensors).without(_UNUSED)
    pretraining = found.has(_PROXY_HEADS)
    reads_xlm_r = TASKS[task].reads_xlm_r or found.words == XLM_R_WORDS
    if reads_xlm_r:
        found = _with_padding_first(found)
    # Fine-tuning takes it from XLM-R's config, but pre-training has a config of its own.
    norm_eps = 1e-5 if reads_xlm_r and not pretraining else GelaConfig.block_norm_eps
    config = _config(found, heads, dialog, norm_eps, args)
    interface = _interface(found, config, task, args, pretraining)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        policy = GelaPolicy(interface, config)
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


def _with_padding_first(found: Released) -> Released:
    """XLM-R's ids 0 and 1 are <s> and padding. In a `Vocabulary` they change places."""
    swapped = {
        name: torch.cat([found[name][:2].flip(0), found[name][2:]])
        for name in _BY_WORD
        if name in found and found[name].ndim
    }
    return Released(found | swapped)


def _config(found: Released, heads: int | None, dialog: bool, norm_eps: float, args: TrainingArgs) -> GelaConfig:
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
        action_context=_ACTION_CONTEXTS[args.act_pred_token],
        block_norm_eps=norm_eps,
        candidates_only=args.ob_type == "cand",
        backtrack=not args.no_cand_backtrack,
    )


def _interface(found: Released, config: GelaConfig, task: str, args: TrainingArgs, pretraining: bool) -> Interface:
    places = found.size("span_head.net.4", otherwise=100)
    classes = found.size("image_classifier.net.3", otherwise=0)  # RxR's pre-training has no MRC
    return Interface(
        task=task,
        actions=14,
        feature_width=found.size("img_embeddings.img_linear", 1),
        vocabulary_size=found.words,
        vocabulary=Vocabulary.load(XLM_R) if found.words == XLM_R_WORDS else None,
        max_tokens=min(args.max_instr_len or TASKS[task].max_tokens, config.text_positions),
        truncation="hamt",
        proxy=ProxySizes(places, classes) if pretraining else None,
    )
