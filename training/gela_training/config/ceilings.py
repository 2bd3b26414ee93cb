"""The largest sizes that a run may be given. They are far beyond any use, and stop a slip from filling the memory."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gela_core.errors import InputError
from gela_core.settings import as_tuple
from gela_training.config.train import TrainConfig

# Each is for the settings of those names, in whichever group they are.
_NAMES_BY_CEILING = {
    256: ("text_layers", "panorama_layers", "cross_layers", "text_encoder_layers", "map_layers"),
    4_096: ("learners",),
    16_384: ("hidden", "critic_hidden", "alignment_rank", "max_candidates", "text_shares"),
    65_536: ("feed_forward", "batch_size", "group_size", "batches_per_collection"),
    100_000: ("max_tokens", "max_steps", "text_positions", "history_steps", "recent_steps", "pooled_steps"),
    100_000_000: ("episodes_per_round", "paths", "validation_samples"),
}
_CEILINGS = {name: ceiling for ceiling, names in _NAMES_BY_CEILING.items() for name in names}


def require_below_ceilings(config: TrainConfig) -> None:
    _require_below({**config.options, **asdict(config)}, prefix="")
    for name, stage in config.named_stages.items():
        _require_below(asdict(stage), prefix=f"{name}.")


def _require_below(settings: Mapping[str, Any], prefix: str) -> None:
    for name, value in settings.items():
        ceiling = _CEILINGS.get(name)
        if isinstance(value, dict):
            _require_below(value, prefix=f"{prefix}{name}.")
        elif ceiling and any(isinstance(each, int) and each > ceiling for each in as_tuple(value)):
            raise InputError(f"`{prefix}{name}` is {value}, over the limit of {ceiling:,}. Lower it.")
