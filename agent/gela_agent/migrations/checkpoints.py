"""Earlier releases' checkpoints and model settings, in today's form. Nothing behind this knows of their versions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.encoders.resnets import RANDOM
from gela_agent.interface import Interface

_LEG_BY_LEG = "gela_agent.migrations.leg_by_leg:LegByLegDrone"
_DRONES = ("gela", "gela-aerial", _LEG_BY_LEG)
_RENAMED_IN_4 = {
    "retina.": "frames.",
    "looker.": "search.",
    "network.pointer.": "pointer.",
    "grounding.": "alignment_cues.",
}
# A tensor is named after a weight if it is the policy's own, the optimiser's state for it, or RL's copy of it.
_OLD_WEIGHT = re.compile(
    r"^(policy\.|optimiser\.|stage\..+\.anchor\.)"
    r"(retina\.|looker\.|network\.pointer\.|grounding\.(?=alignment\.|norm\.|words\.))"
)


def model_as_today(policy: str, settings: dict[str, Any], is_drone: bool) -> tuple[str, dict[str, Any]]:
    """Returns a stored policy name and stored `GelaConfig` fields, of any version, as they are today."""
    settings = dict(settings)
    if "no_backtrack" in settings:
        settings["backtrack"] = not settings.pop("no_backtrack")
    leg_by_leg = settings.pop("leg_by_leg", False) and is_drone  # indoors it had no effect
    if settings.get("pointer") and (leg_by_leg or settings.get("clause_ends")):  # either turned the pointer off
        settings["pointer"] = False
        settings["clause_ends"] = settings.get("clause_ends") or ["."]
    if leg_by_leg and policy in _DRONES:
        policy = _LEG_BY_LEG
    return policy, settings


def policy_for_weights(wanted: str, stored: str) -> str:
    """Returns the name of the policy that a `stored` one's weights start, in a run that asks for the `wanted` one."""
    return stored if _LEG_BY_LEG in (wanted, stored) and wanted in _DRONES and stored in _DRONES else wanted


def checkpoint_as_today(
    version: int, policy: str, config: dict[str, Any], interface: Interface, tensors: Mapping[str, Tensor]
) -> tuple[str, dict[str, Any], Interface, dict[str, Tensor]]:
    """Returns the parts of a checkpoint of any version. A policy with settings of its own keeps its names."""
    if version < 3:  # a map policy matched words whenever the features were as wide
        eyes = interface.eyes and eyes_as_today(interface.eyes)
        interface = replace(interface, eyes=eyes, features_are_words="policy.matching.words.weight" in tensors)
    is_gela = "text_sees_vision" in config
    if version < 4 and (is_gela or config.keys() == {"hidden", "previous_action"}):
        tensors = {_OLD_WEIGHT.sub(_renamed, name): tensor for name, tensor in tensors.items()}
    if version < 4 and is_gela:
        policy, config = model_as_today(policy, config, is_drone=interface.eyes is not None)
    return policy, config, interface, dict(tensors)


def _renamed(found: re.Match[str]) -> str:
    return found[1] + _RENAMED_IN_4[found[2]]


def eyes_as_today(eyes: Eyes) -> Eyes:
    """Before version 3 of the checkpoint and the config, a depth ResNet with no file named had random weights."""
    return replace(eyes, depth_weights=eyes.depth_weights or RANDOM) if eyes.encoder == "resnet" else eyes
