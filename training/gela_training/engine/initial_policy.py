"""A run's first policy."""

from dataclasses import fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
import torch

from gela_agent import Interface, Policy
from gela_agent.checkpoint import Checkpoint, is_checkpoint
from gela_agent.gela.policy import GelaPolicy, require_panoramas
from gela_agent.initial_weights import Bert, InitialWeights, weights_from
from gela_agent.registry import policy_class
from gela_agent.released.importing import import_policy
from gela_core import InputError
from gela_core.errors import require_choice
from gela_core.seeds import derive_seed
from gela_envs import find_task
from gela_envs.hub import BERT
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits
from gela_training.runs.run import find_checkpoint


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
        return weights_of(config, Checkpoint.read(path))
    return weights_of(config, Checkpoint.of(import_policy(Path(path), None, str(config.task)), path))


def weights_of(config: TrainConfig, checkpoint: Checkpoint) -> InitialWeights:
    return weights_from(config.eyes if find_task(config.task).has("rgb_size") else None, checkpoint)


def initial_policy(
    config: TrainConfig, splits: dict[str, Splits], initial: InitialWeights | None, resuming: bool
) -> Policy:
    """`splits` are those of each stage, and under "" the run's own."""
    world, inherited = splits[""].training[0].world, initial.interface if initial else None
    interface = Interface.of(world)
    if inherited and bool(inherited.map_nodes) != bool(interface.map_nodes):
        fitting = "map" if inherited.map_nodes else "gela"
        raise InputError(f"Only one of {config.init} and this run's policy keeps a map. Pass --policy {fitting}.")
    if inherited:  # an object head may be new
        replace(inherited, objects=interface.objects, object_width=interface.object_width).check(world)
        interface = replace(interface, vocabulary_size=inherited.vocabulary_size)
    if inherited and inherited.proxy and resuming:
        interface = replace(interface, proxy=inherited.proxy)
    else:
        for name, stage in config.active_stages.items():
            interface = stage.interface(interface, splits[name])
    kind = policy_class(str(config.policy), interface)
    if kind is GelaPolicy:  # before its settings can fail for a lesser reason
        require_panoramas(world)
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
    hints = get_type_hints(kind.Config)
    try:
        return msgspec.convert(
            {name: _as(hints[name], text) for name, text in given.items()}, kind.Config, strict=False
        )
    except msgspec.ValidationError as error:
        raise InputError(f"The settings of {config.policy}: {error}. Write each as NAME=VALUE.") from None


def _as(hint: Any, text: str) -> Any:
    """A tuple or a list is written 1,2 with or without brackets. msgspec converts the rest."""
    kinds = {
        get_origin(each) or each for each in (get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint])
    }
    if text == "None" and NoneType in kinds:
        return None
    return [each.strip() for each in text.strip("()[] ").split(",") if each.strip()] if kinds & {tuple, list} else text
