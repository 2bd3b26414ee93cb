"""The lowest layer: what a machine needs to talk to a simulator or a policy server, with no learning stack."""

from gela_core.errors import InputError, PolicyFault, SimulatorFault

__all__ = ["InputError", "PolicyFault", "SimulatorFault"]
