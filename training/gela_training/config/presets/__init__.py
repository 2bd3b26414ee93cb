"""Named recipes. Each is a function that returns a whole config; its docstring's first line is shown as help."""

from collections.abc import Callable

from gela_core.errors import require_choice
from gela_training.config.presets import aerial, indoor, maps
from gela_training.config.train import TrainConfig

PRESET_GROUPS: dict[str, list[Callable[[], TrainConfig]]] = {
    "Built-in houses, with no download": [indoor.houses_demo, indoor.houses_grounded],
    "Built-in cities": [
        aerial.cities_demo,
        aerial.cities_grounded,
        aerial.aerial_cpu,
        aerial.aerial_cpu_text,
        aerial.aerial_cpu_pilot,
    ],
    "Real streets, on a CPU": [aerial.map2seq_cpu, aerial.streets_cpu],
    "The map policy, on a CPU": [maps.r2r_map_quick, maps.r2r_map_cpu, maps.r2r_map_cpu_grounded, maps.reverie_cpu],
    "GELA, on a CPU": [indoor.r2r_cpu, indoor.r2r_cpu_grounded, indoor.cvdn_cpu, indoor.r4r_cpu, indoor.rxr_cpu],
    "The GELA paper's recipes, for a GPU": [indoor.r2r_paper, indoor.r2r_paper_grounded, indoor.cvdn_paper],
    "DUET's recipes, for a GPU": [maps.r2r_duet, maps.r2r_duet_grounded, maps.reverie_duet],
    "AerialVLN's real scenes": [aerial.aerial_gela, aerial.aerial_tf, aerial.aerial_dagger, aerial.aerial_lag],
}
PRESETS = {recipe.__name__.replace("_", "-"): recipe for group in PRESET_GROUPS.values() for recipe in group}


def preset(name: str) -> TrainConfig:
    """Returns a recipe by its name. Change it with `dataclasses.replace`."""
    require_choice("preset", name, PRESETS)
    return PRESETS[name]()
