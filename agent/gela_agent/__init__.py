"""Policies, their losses and their checkpoints."""

from gela_agent.checkpoint import load_policy, save_policy
from gela_agent.gela.config import GelaConfig
from gela_agent.gela.policy import GelaPolicy
from gela_agent.interface import Interface
from gela_agent.policy import Decisions, Policy

__all__ = ["Decisions", "GelaConfig", "GelaPolicy", "Interface", "Policy", "load_policy", "save_policy"]
