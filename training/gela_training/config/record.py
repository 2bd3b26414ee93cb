"""A config as the JSON that a run keeps, and back."""

from dataclasses import fields, replace
from typing import Any, get_type_hints

import msgspec

from gela_agent.migrations.checkpoints import eyes_as_today
from gela_envs import find_task
from gela_training.config.train import TrainConfig
from gela_training.stages.stage import STAGES, StageConfig

VERSION = 3
# Fields that may be given as objects are recorded by name.
_AS_RECORDED = {"task": str, "policy": str, "wrappers": tuple[str, ...], "objectives": tuple[str, ...]}


class _StageRecord(msgspec.Struct):
    stage: str
    settings: dict[str, Any]


def to_record(config: TrainConfig) -> dict[str, Any]:
    stages = [
        each
        if isinstance(each, str)
        else _StageRecord(STAGES.name_of(type(each)), msgspec.to_builtins(each, enc_hook=str))
        for each in config.stages
    ]
    return msgspec.to_builtins(config, enc_hook=str) | {"stages": stages}


def from_record(record: dict[str, Any], version: int, own_stages: bool = True) -> TrainConfig:
    """Raises `msgspec.ValidationError`. Without `own_stages`, a user's stage keeps only what every stage has."""
    listed = msgspec.convert(record.get("stages", TrainConfig.stages), list[str | _StageRecord])
    stages = tuple(each if isinstance(each, str) else _stage(each, own_stages) for each in listed)
    config = _built(TrainConfig, record, stages=stages)
    task = find_task(config.task)
    if version == 1 and task.has("reward"):  # there was no other then
        config = replace(config, options={"reward": "hamt"})
    if version < 3 and task.has("rgb_size"):
        config = replace(config, eyes=eyes_as_today(config.eyes))
    return config


def _stage(recorded: _StageRecord, own_stages: bool) -> StageConfig:
    imported = own_stages or recorded.stage in STAGES.built_in
    return _built(STAGES.find(recorded.stage) if imported else StageConfig, recorded.settings)


def _built(kind: type, record: dict[str, Any], **made: Any) -> Any:
    hints = get_type_hints(kind)
    for name in (each.name for each in fields(kind) if each.name in record and each.name not in made):
        hint = _AS_RECORDED.get(name, hints[name]) if kind is TrainConfig or name == "objectives" else hints[name]
        if isinstance(hint, type) and issubclass(hint, StageConfig):
            made[name] = _built(hint, msgspec.convert(record[name], dict[str, Any]))
            continue
        try:
            made[name] = msgspec.convert(record[name], hint, strict=False, dec_hook=lambda wanted, text: wanted(text))
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"`{name}`: {error}") from None
    return kind(**made)
