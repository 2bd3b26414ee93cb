"""Policies, their losses and their checkpoints, and the agent that asks a language model."""

from importlib import import_module
from typing import TYPE_CHECKING

import gela_core.onnx_runtime  # which turns off the runtime's reports, before the exporter or a user can load it

if TYPE_CHECKING:
    from gela_agent.backbone.config import GelaConfig
    from gela_agent.chat.agent import ChatAgent
    from gela_agent.checkpoint import save_policy
    from gela_agent.encoders.frame_encoder import Eyes
    from gela_agent.interface import Interface
    from gela_agent.loading import load_policy
    from gela_agent.policies.hamt.policy import GelaPolicy
    from gela_agent.policies.map.policy import MapPolicy
    from gela_agent.policies.recurrent import RecurrentConfig
    from gela_agent.policy import Decisions, Policy

_MODULES = {
    "ChatAgent": "chat.agent",
    "Decisions": "policy",
    "Eyes": "encoders.frame_encoder",
    "GelaConfig": "backbone.config",
    "GelaPolicy": "policies.hamt.policy",
    "Interface": "interface",
    "MapPolicy": "policies.map.policy",
    "Policy": "policy",
    "RecurrentConfig": "policies.recurrent",
    "load_policy": "loading",
    "save_policy": "checkpoint",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a public name when it is first used, because `chat` must work without PyTorch."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
