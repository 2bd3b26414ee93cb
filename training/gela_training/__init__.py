"""Training and evaluation: one trainer, its stages, and the Ray actors that collect for it."""

from gela_training.config.presets import preset
from gela_training.config.train import TrainConfig
from gela_training.data.speaking import SpeakerConfig
from gela_training.data.splits import ValidationConfig
from gela_training.engine.launch import train
from gela_training.evaluation.evaluate import Evaluation, evaluate
from gela_training.evaluation.own_world import make_env
from gela_training.stages.aligning import AlignConfig
from gela_training.stages.imitation import DaggerConfig, ImitationConfig, InteractiveConfig
from gela_training.stages.objectives import ActorCritic, Batch, Imitate, Objective, Replay
from gela_training.stages.pretraining import PretrainConfig
from gela_training.stages.reinforcement import RlConfig
from gela_training.stages.spoken import SpokenConfig
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext

__all__ = [
    "ActorCritic",
    "AlignConfig",
    "Batch",
    "DaggerConfig",
    "Evaluation",
    "Imitate",
    "ImitationConfig",
    "InteractiveConfig",
    "Objective",
    "PretrainConfig",
    "Replay",
    "RlConfig",
    "SpeakerConfig",
    "SpokenConfig",
    "Stage",
    "StageConfig",
    "StageSetup",
    "StepContext",
    "TrainConfig",
    "ValidationConfig",
    "evaluate",
    "make_env",
    "preset",
    "train",
]
