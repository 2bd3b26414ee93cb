"""From an address to its simulator. Each kind is imported only when it is asked for."""

from pathlib import Path

from gela_core import InputError
from gela_core.registry import Registry
from gela_sim_bridge.simulator import SIMULATORS, Simulator, SimulatorOptions, airsim_address

OWN_SIMULATORS = Registry[type[Simulator]](
    "simulator",
    {},
    lambda part: isinstance(part, type) and issubclass(part, Simulator),
    "Make it a subclass of gela_envs.Simulator.",
)


def is_own_simulator(address: str) -> bool:
    """Whether an address names a user's class."""
    return ":" in address and "://" not in address and address.rpartition(":")[2].replace(".", "_").isidentifier()


def open_simulator(address: str, options: SimulatorOptions, cache: Path, rank: int = 0) -> Simulator | None:
    """Opens a simulator. `cache` is a folder for logs, and `rank` numbers a run's environments, to spread GPUs."""
    scheme, _, rest = address.partition("://")
    if address == "none":
        return None
    if address == "embedded":
        from gela_sim_bridge.city.embedded import EmbeddedCities

        return EmbeddedCities(options)
    if scheme == "map" and rest:
        from gela_sim_bridge.maps.scene import MapSimulator

        return MapSimulator(rest, options)
    if scheme == "unreal" and rest:
        from gela_sim_bridge.unreal.scenes import UnrealScenes

        return UnrealScenes(Path(rest).expanduser(), options, cache, rank)
    if scheme == "airsim" and rest:
        from gela_sim_bridge.airsim.running import RunningAirSim

        return RunningAirSim(*airsim_address(address), options)
    if is_own_simulator(address):
        return OWN_SIMULATORS.find(address)(options)
    raise InputError(f"Unknown simulator {address!r}. The choices are: {SIMULATORS}.")
