"""A run's first policy."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from gela_agent import Interface, Policy
from gela_agent.checkpoint import Checkpoint, is_checkpoint
from gela_agent.gela.hamt import import_policy
from gela_agent.initial_weights import Bert, InitialWeights, weights_from
from gela_agent.interface import ProxySizes
from gela_agent.registry import policy_class
from gela_core import InputError
from gela_core.errors import require_choice
from gela_core.seeds import derive_seed
from gela_envs.hub import BERT
from gela_envs.indoor.world import IndoorWorld
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits
from gela_training.runs.run import find_checkpoint

_PHRASE_PLACES = 100  # of the released EPP head; ours grows beyond that with the texts


def bert_model(init: str | None) -> str | None:
    """The model that "bert" or "bert:MODEL" names."""
    scheme, _, model = (init or "").partition(":")
    return model or BERT if scheme == "bert" else None


def read_initial_weights(config: TrainConfig) -> InitialWeights | None:
    if config.init is None:
        return None
    if model := bert_model(config.init):
        return Bert(model)
    path = find_checkpoint(config.init)
    if is_checkpoint(path):
        return weights_from(config.task, config.eyes, Checkpoint.read(path))
    return weights_from(
        config.task, config.eyes, Checkpoint.of(import_policy(Path(path), None, config.task == "cvdn"), path)
    )


def initial_policy(
    config: TrainConfig, splits: dict[str, Splits], initial: InitialWeights | None, resuming: bool
) -> Policy:
    """`splits` are those of each stage, and under "" the run's own."""
    world, inherited = splits[""].training[0].world, initial.interface if initial else None
    interface = Interface.of(world)
    if inherited:
        inherited.check(world)
        interface = replace(interface, vocabulary_size=inherited.vocabulary_size)
    if inherited and inherited.proxy and resuming:
        interface = replace(interface, proxy=inherited.proxy)
    elif "pretrain" in splits:
        interface = replace(interface, proxy=_proxy_sizes(config, splits["pretrain"]))
    kind = policy_class("gela-aerial" if (config.policy, config.task) == ("gela", "aerial") else config.policy)
    torch.manual_seed(derive_seed(config.seed, "weights"))
    policy = kind(interface, _settings(kind, config, initial))
    if initial:
        initial.give(policy)
    for each in splits.values():
        for pool in (each.validation, *each.training):
            policy.attach(pool.world)  # which checks it
    return policy


def _settings(kind: type[Policy], config: TrainConfig, initial: InitialWeights | None) -> Any:
    built_in = {
        type(each): each for each in (initial.shaped(config.model) if initial else config.model, config.recurrent)
    }
    if kind.Config in built_in:
        if config.policy_settings:
            raise InputError(f"The settings of {config.policy} are the --model. or --recurrent. flags. Use those.")
        return built_in[kind.Config]
    given = dict(setting.partition("=")[::2] for setting in config.policy_settings)
    for name in given:
        require_choice(f"setting of {config.policy}:", name, [field.name for field in fields(kind.Config)])
    try:
        return msgspec.convert(given, kind.Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The settings of {config.policy}: {error}. Write each as NAME=VALUE.") from None


def _proxy_sizes(config: TrainConfig, splits: Splits) -> ProxySizes:
    world, classes = splits.training[0].world, 0
    if isinstance(world, IndoorWorld) and config.pretrain.mrc:
        classes = world.features.logits.shape[2] if world.features else 0
        if not classes:
            raise InputError(
                f"MRC predicts image classes, but {world.features.paths[0] if world.features else 'geometry'} has no "
                "logits. Pass --pretrain.mrc 0, or give --pretrain.features a file from `gela features images`."
            )
    return ProxySizes(max(_PHRASE_PLACES, world.options.token_limit), classes)
