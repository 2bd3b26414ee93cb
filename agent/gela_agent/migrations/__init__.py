"""What earlier releases stored, in today's form. Nothing behind this knows of their versions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.encoders.resnets import RANDOM
from gela_agent.interface import Interface

_LEG_BY_LEG = "gela_agent.migrations.leg_by_leg:LegByLegDrone"


def model_as_today(policy: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns a stored policy name and stored `GelaConfig` fields, of any version, as they are today."""
    settings = dict(settings)
    if "no_backtrack" in settings:
        settings["backtrack"] = not settings.pop("no_backtrack")
    leg_by_leg = settings.pop("leg_by_leg", False)
    if settings.get("pointer") and (leg_by_leg or settings.get("clause_ends")):  # either turned the pointer off
        settings["pointer"] = False
        settings["clause_ends"] = settings.get("clause_ends") or ["."]
    if leg_by_leg and policy in ("gela", "gela-aerial"):
        policy = _LEG_BY_LEG
    return policy, settings


def checkpoint_as_today(interface: Interface, weights: Mapping[str, Tensor], version: int) -> Interface:
    """Version 2 only added fields. Before 3, a map policy matched words whenever the features were as wide."""
    if version >= 3:
        return interface
    eyes = interface.eyes and eyes_as_today(interface.eyes)
    return replace(interface, eyes=eyes, features_are_words="matching.words.weight" in weights)


def eyes_as_today(eyes: Eyes) -> Eyes:
    """Before version 3 of the checkpoint and the config, a depth ResNet with no file named had random weights."""
    return replace(eyes, depth_weights=eyes.depth_weights or RANDOM) if eyes.encoder == "resnet" else eyes
