"""A run's first policy."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
import torch

from gela_agent import GelaConfig, Interface, MapPolicy, Policy
from gela_agent.checkpoint import Checkpoint, is_checkpoint
from gela_agent.encoders.word_vectors import in_word_space
from gela_agent.importers.importing import import_policy
from gela_agent.initial_weights import Bert, InitialWeights, policy_to_start, weights_from
from gela_agent.loading import with_models_of
from gela_agent.policies.hamt.policy import GelaPolicy, require_panoramas
from gela_agent.registry import policy_class
from gela_core.errors import InputError, require_choice
from gela_core.seeds import derive_seed
from gela_envs import find_task
from gela_training.config.places import bert_model
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits
from gela_training.runs.checkpoints import read_checkpoint
from gela_training.runs.run import find_checkpoint
from gela_training.stages.pretraining import PretrainConfig


def read_initial_weights(config: TrainConfig) -> InitialWeights | None:
    if config.init is None:
        return None
    if model := bert_model(config.init):
        return Bert(model)
    path = find_checkpoint(config.init)
    if is_checkpoint(path):
        return _weights_of(config, read_checkpoint(config.init))
    return _weights_of(config, Checkpoint.of(import_policy(Path(path), None, config.task), path))


def _weights_of(config: TrainConfig, checkpoint: Checkpoint) -> InitialWeights:
    return weights_from(config.eyes if find_task(config.task).has("rgb_size") else None, checkpoint)


def resumed_weights(config: TrainConfig, last: Checkpoint) -> InitialWeights:
    """Returns `last`'s weights, with pretrained models where the config has them now. `RunInputs` checks those."""
    return _weights_of(config, replace(with_models_of(asdict(config), last), trained_on={}))


def require_nothing_frozen_at_random(config: TrainConfig, policy: Policy, initial: InitialWeights | None) -> None:
    """Pre-training freezes nothing. What a user's own policy freezes is its own affair."""
    first_stage = next(iter(config.active_stages.values()))
    if not isinstance(policy.config, GelaConfig) or isinstance(first_stage, PretrainConfig):
        return
    has_history = isinstance(policy, GelaPolicy)
    given = {"text": initial is not None, "history": not has_history or bool(initial and initial.interface)}
    for part in given:
        if getattr(policy.config, f"freeze_{part}") and not given[part]:
            raise InputError(
                f"The model's {part} layers would stay frozen at random weights. Give --init a checkpoint that has "
                f"them, or pass --model.no-freeze-{part}."
            )


def initial_policy(
    config: TrainConfig, splits: dict[str, Splits], initial: InitialWeights | None, resuming: bool
) -> Policy:
    """Returns the policy that a run begins or resumes with. `splits` are as `open_splits` returns them."""
    world = splits[""].training[0].world
    inherited = initial.interface if initial else None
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
    kind = policy_class(policy_to_start(config.policy, initial), interface)
    if kind is GelaPolicy:  # before its settings can fail for a lesser reason
        require_panoramas(world)
    settings = _settings(kind, config, initial)
    if inherited and resuming:
        interface = replace(interface, features_are_words=inherited.features_are_words)
    elif issubclass(kind, MapPolicy):
        interface = replace(interface, features_are_words=_features_are_words(settings.word_vectors, splits))
    torch.manual_seed(derive_seed(config.seed, "weights"))
    policy = kind(interface, settings)
    if initial:
        initial.give(policy)
    for each in splits.values():
        for pool in (each.validation, *each.training):
            policy.attach(pool.world)  # which checks it
    return policy


def _features_are_words(model: str | None, splits: dict[str, Splits]) -> bool:
    worlds = [each.training[0].world for each in splits.values()]
    if not (model and worlds[0].features and worlds[0].vocabulary):
        return False
    return all(in_word_space(table, model, worlds[0].vocabulary) for table in {each.features for each in worlds})


def _settings(kind: type[Policy], config: TrainConfig, initial: InitialWeights | None) -> Any:
    model = initial.shaped(config.model) if initial else config.model
    built_in = {type(model): model, type(config.recurrent): config.recurrent}
    if kind.Config in built_in:
        if config.policy_settings:
            raise InputError(f"The settings of {config.policy} are the --model. or --recurrent. flags. Use those.")
        return built_in[kind.Config]
    given = dict(setting.partition("=")[::2] for setting in config.policy_settings)
    for name in given:
        require_choice(f"setting of {config.policy}:", name, [field.name for field in fields(kind.Config)])
    hints = get_type_hints(kind.Config)
    values = {name: _parsed(text, hints[name]) for name, text in given.items()}
    try:
        return msgspec.convert(values, kind.Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The settings of {config.policy}: {error}. Write each as NAME=VALUE.") from None


def _parsed(text: str, hint: Any) -> Any:
    """Returns a setting's text as msgspec can convert it. A tuple or a list is written 1,2 with or without brackets."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    kinds = {get_origin(each) or each for each in choices}
    if text == "None" and NoneType in kinds:
        return None
    if kinds & {tuple, list}:
        return [each.strip() for each in text.strip("()[] ").split(",") if each.strip()]
    return text
