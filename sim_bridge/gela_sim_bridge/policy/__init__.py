"""The ZeroMQ link to a policy server: its messages, its keys and the light client."""

from gela_sim_bridge.policy.client import PolicyClient

__all__ = ["PolicyClient"]
