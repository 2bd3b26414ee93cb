"""The paths in a config. They say only where things are: what is there is told by its digest."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from gela_agent.checkpoint import TEXT_MODELS
from gela_agent.encoders.frame_encoder import FRAME_MODELS
from gela_agent.encoders.resnets import RANDOM
from gela_core.files import absolute
from gela_core.identity.provenance import MovedFiles
from gela_envs import WorldOptions, find_task
from gela_envs.language.hub import BERT
from gela_envs.splits.subsets import is_file, sample_apart
from gela_training.config.train import TrainConfig

_SOMEWHERE = "(a path)"
_UNREAL = "unreal://"


def bert_model(init: str | None) -> str | None:
    """Returns the model that "bert" or "bert:MODEL" names."""
    scheme, _, model = (init or "").partition(":")
    return model or BERT if scheme == "bert" else None


def with_absolute_paths(config: TrainConfig) -> TrainConfig:
    """Returns a config that means the same from any folder."""
    kind = find_task(config.task).Options
    model = config.model
    for name in TEXT_MODELS:
        if text_model := getattr(model, name):
            model = replace(model, **{name: _model_name(text_model)})  # type: ignore[arg-type]
    eyes = replace(config.eyes, colour_model=_model_name(config.eyes.colour_model))
    if eyes.depth_weights and eyes.depth_weights != RANDOM:
        eyes = replace(eyes, depth_weights=absolute(eyes.depth_weights))
    init_is_path = config.init is not None and not (bert_model(config.init) or "://" in config.init)
    return replace(
        config,
        options={name: kind.anchored(name, value) for name, value in config.options.items()},
        stages=tuple(stage.anchored() for stage in config.stages),
        model=model,
        eyes=eyes,
        extra_split=config.extra_split and kind.anchored("split", config.extra_split),
        init=absolute(str(config.init)) if init_is_path else config.init,
    )


def placeless(config: TrainConfig) -> dict[str, Any]:
    """Returns its options and all its other settings but the stages, in a form that stays when its files move."""
    settings = asdict(config)
    del settings["options"], settings["stages"]
    settings["eyes"] |= dict.fromkeys(FRAME_MODELS)  # a folder may be a copy of a hub model
    settings["model"] |= {name: bool(settings["model"][name]) and not config.init for name in TEXT_MODELS}
    options = _without_declared_paths(vars(config.world_options), find_task(config.task).Options)
    tokenizer = config.options.get("tokenizer")
    if tokenizer:  # a checkpoint keeps the words
        options["tokenizer"] = _SOMEWHERE if Path(tokenizer).suffix in (".txt", ".json") else without_paths(tokenizer)
    return options | without_paths(settings)


def placeless_options(options: WorldOptions) -> dict[str, Any]:
    """Returns the options that episodes depend on, in a form that stays the same when their files move."""
    return _without_declared_paths(options.identity(), type(options))


def without_paths(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):  # msgspec would leave out the defaults of a stored one
        value = asdict(value)
    return _with_each_path(msgspec.to_builtins(value, enc_hook=str), lambda _: _SOMEWHERE)


def moved_along(settings: Mapping[str, Any], run: Path) -> dict[str, Any]:
    """Returns a run's settings, with the files that have moved along with it at their new paths."""
    return _with_each_path(dict(settings), MovedFiles(run).of)


def _without_declared_paths(settings: dict[str, Any], kind: type[WorldOptions]) -> dict[str, Any]:
    """Any other option of a user's task may name a folder, which nothing digests. So that stays as it is."""
    declared = {"split", "simulator", *WorldOptions.PATHS, *kind.PATHS}
    return {name: without_paths(value) if name in declared else value for name, value in settings.items()}


def _with_each_path(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _with_each_path(each, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_each_path(each, change) for each in value]
    if not (isinstance(value, str) and value.startswith(("/", _UNREAL))):
        return value
    if value.startswith(_UNREAL):
        return _UNREAL + _with_each_path(value.removeprefix(_UNREAL), change)
    path, sample = sample_apart(value) if is_file(value) else (value, "")
    return change(path) + sample


def _model_name(model: str) -> str:
    return absolute(model) if Path(model).expanduser().exists() else model
