"""From an address to its simulator. Each kind is imported only when it is asked for."""

from pathlib import Path

from gela_core import InputError
from gela_sim_bridge.simulator import SIMULATORS, Simulator, SimulatorOptions, airsim_address


def open_simulator(address: str, options: SimulatorOptions, cache: Path, rank: int = 0) -> Simulator | None:
    """Opens a simulator. `cache` is a folder for logs, and `rank` numbers a run's environments, to spread GPUs."""
    scheme, _, rest = address.partition("://")
    if address == "none":
        return None
    if address == "embedded":
        from gela_sim_bridge.city.embedded import EmbeddedCities

        return EmbeddedCities(options)
    if scheme == "unreal" and rest:
        from gela_sim_bridge.unreal.scenes import UnrealScenes

        return UnrealScenes(Path(rest).expanduser(), options, cache, rank)
    if scheme == "airsim" and rest:
        from gela_sim_bridge.airsim.running import RunningAirSim

        return RunningAirSim(*airsim_address(address), options)
    raise InputError(f"Unknown simulator {address!r}. The choices are: {SIMULATORS}.")
