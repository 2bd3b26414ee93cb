"""Policies, their losses and their checkpoints."""

from gela_agent.aerial.recurrent import RecurrentConfig
from gela_agent.backbone.config import GelaConfig
from gela_agent.checkpoint import save_policy
from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.gela.policy import GelaPolicy
from gela_agent.interface import Interface
from gela_agent.loading import load_policy
from gela_agent.maps.policy import MapPolicy
from gela_agent.policy import Decisions, Policy

__all__ = [
    "Decisions",
    "Eyes",
    "GelaConfig",
    "GelaPolicy",
    "Interface",
    "MapPolicy",
    "Policy",
    "RecurrentConfig",
    "load_policy",
    "save_policy",
]
