"""What every package needs: errors, reading and writing files, the cache, seeds and signals."""

from gela_core.errors import InputError, PolicyFault, SimulatorFault

__all__ = ["InputError", "PolicyFault", "SimulatorFault"]
