"""Named recipes. Each is a function that returns a whole config; its docstring's first line is shown as help."""

from collections.abc import Callable

from gela_core.errors import require_choice
from gela_training.config.presets import aerial, indoor, maps
from gela_training.config.train import TrainConfig

PRESETS: dict[str, Callable[[], TrainConfig]] = {
    "r2r-cpu": indoor.r2r_cpu,
    "r2r-map-cpu": maps.r2r_map_cpu,
    "r2r-map-quick": maps.r2r_map_quick,
    "r2r-map-cpu-grounded": maps.r2r_map_cpu_grounded,
    "r2r-cpu-grounded": indoor.r2r_cpu_grounded,
    "cvdn-cpu": indoor.cvdn_cpu,
    "reverie-cpu": maps.reverie_cpu,
    "r4r-cpu": indoor.r4r_cpu,
    "rxr-cpu": indoor.rxr_cpu,
    "r2r-paper": indoor.r2r_paper,
    "r2r-paper-grounded": indoor.r2r_paper_grounded,
    "cvdn-paper": indoor.cvdn_paper,
    "r2r-duet": maps.r2r_duet,
    "r2r-duet-grounded": maps.r2r_duet_grounded,
    "reverie-duet": maps.reverie_duet,
    "aerial-cpu": aerial.aerial_cpu,
    "aerial-cpu-text": aerial.aerial_cpu_text,
    "aerial-cpu-pilot": aerial.aerial_cpu_pilot,
    "aerial-gela": aerial.aerial_gela,
    "aerial-tf": aerial.aerial_tf,
    "aerial-dagger": aerial.aerial_dagger,
    "aerial-lag": aerial.aerial_lag,
    "houses-demo": indoor.houses_demo,
    "cities-demo": aerial.cities_demo,
    "houses-grounded": indoor.houses_grounded,
    "cities-grounded": aerial.cities_grounded,
}


def preset(name: str) -> TrainConfig:
    """A recipe by name. Change it with `dataclasses.replace`."""
    require_choice("preset", name, PRESETS)
    return PRESETS[name]()
