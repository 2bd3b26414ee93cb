"""Training and evaluation: one trainer, its stages, and the Ray actors that collect for it."""

from gela_training.config.presets import preset
from gela_training.config.train import (
    DaggerConfig,
    FlightConfig,
    ImitationConfig,
    PretrainConfig,
    RlConfig,
    TrainConfig,
    ValidationConfig,
)
from gela_training.engine.launch import train
from gela_training.evaluation.evaluate import Evaluation, evaluate

__all__ = [
    "DaggerConfig",
    "Evaluation",
    "FlightConfig",
    "ImitationConfig",
    "PretrainConfig",
    "RlConfig",
    "TrainConfig",
    "ValidationConfig",
    "evaluate",
    "preset",
    "train",
]
