"""Training and evaluation: one trainer, its stages, and the Ray actors that collect for it."""

from gela_training.config import (
    DaggerConfig,
    FlightConfig,
    ImitationConfig,
    PretrainConfig,
    RlConfig,
    TrainConfig,
    ValidationConfig,
)
from gela_training.evaluation import Evaluation, evaluate
from gela_training.launch import train
from gela_training.presets import preset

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
