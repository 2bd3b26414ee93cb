"""What earlier releases stored, in today's form. Nothing behind this knows of their versions."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.encoders.resnets import RANDOM
from gela_agent.interface import Interface


def checkpoint_as_today(interface: Interface, weights: Mapping[str, Tensor], version: int) -> Interface:
    """Version 2 only added fields. Before 3, a map policy matched words whenever the features were as wide."""
    if version >= 3:
        return interface
    eyes = interface.eyes and eyes_as_today(interface.eyes)
    return replace(interface, eyes=eyes, features_are_words="matching.words.weight" in weights)


def eyes_as_today(eyes: Eyes) -> Eyes:
    """Before version 3 of the checkpoint and the config, a depth ResNet with no file named had random weights."""
    return replace(eyes, depth_weights=eyes.depth_weights or RANDOM) if eyes.encoder == "resnet" else eyes
