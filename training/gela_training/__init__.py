"""Training and evaluation: one trainer, its stages, and the Ray actors that collect for it."""

from gela_training.config import TrainConfig
from gela_training.evaluation import Evaluation, evaluate
from gela_training.launch import train
from gela_training.presets import preset

__all__ = ["Evaluation", "TrainConfig", "evaluate", "preset", "train"]
