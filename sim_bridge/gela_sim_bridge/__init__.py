"""The lowest layer: what a machine needs to talk to a simulator, with no learning stack."""

from gela_sim_bridge.errors import InputError, SimulatorFault

__all__ = ["InputError", "SimulatorFault"]
