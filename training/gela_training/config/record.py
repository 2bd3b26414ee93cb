"""A config as the JSON that a run keeps, and back."""

from dataclasses import asdict, fields
from typing import Any, get_type_hints

import msgspec

from gela_training.config.train import TrainConfig
from gela_training.migrations.configs import run_config_as_today
from gela_training.stages.stage import STAGES, StageConfig

VERSION = 4


class _StageRecord(msgspec.Struct):
    stage: str
    settings: dict[str, Any]


def to_record(config: TrainConfig) -> dict[str, Any]:
    stages = [_StageRecord(STAGES.name_of(type(stage)), asdict(stage)) for stage in config.stages]
    return msgspec.to_builtins(asdict(config) | {"stages": stages}, enc_hook=str)


def from_record(stored: dict[str, Any], version: int, own_stages: bool = True) -> TrainConfig:
    """Raises `msgspec.ValidationError`. Without `own_stages`, a user's stage keeps only what every stage has."""
    record = dict(run_config_as_today(stored, version))
    stages = []
    for each in msgspec.convert(record.pop("stages", ()), list[_StageRecord]):
        kind = STAGES.find(each.stage) if own_stages or each.stage in STAGES.built_in else StageConfig
        stages.append(kind(**_field_values(kind, each.settings)))
    return TrainConfig(**_field_values(TrainConfig, record), stages=stages)


def _field_values(kind: type, record: dict[str, Any]) -> dict[str, Any]:
    """Returns the recorded fields of a dataclass, each as its type."""
    hints = get_type_hints(kind) | {"objectives": tuple[str, ...]}  # which are recorded by name
    values = {}
    for name in record.keys() & {each.name for each in fields(kind)}:
        try:
            values[name] = converted(record[name], hints[name])
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"`{name}`: {error}") from None
    return values


def converted(value: Any, hint: Any) -> Any:
    """Returns a plain value as that type. A type that JSON lacks, such as `Path`, is made from its text."""
    return msgspec.convert(value, hint, strict=False, dec_hook=lambda kind, text: kind(text))
