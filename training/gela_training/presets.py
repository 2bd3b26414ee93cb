"""Named recipes. Each is a function that returns a whole config."""

from collections.abc import Callable
from dataclasses import replace

from gela_agent import GelaConfig
from gela_envs.indoor.options import BERT
from gela_sim_bridge.errors import require_choice
from gela_training.config import DaggerConfig, ImitationConfig, RlConfig, TrainConfig, ValidationConfig

_SMALL = GelaConfig(
    hidden=96,
    heads=4,
    feed_forward=192,
    text_layers=2,
    panorama_layers=0,
    cross_layers=2,
    critic_hidden=96,
    text_positions=128,
    text_sees_vision=False,
    dropout=0.1,
    attention_dropout=0.0,
    feature_dropout=0.3,
    critic_dropout=0.0,
    pre_norm=True,
    candidates_only=True,
    extra_cues=True,
    mirror_rate=0.5,
)


def r2r_cpu() -> TrainConfig:
    """A small R2R policy from scratch, on two cores."""
    return TrainConfig(
        tokenizer="train",
        model=_SMALL,
        imitation=ImitationConfig(steps=800, learning_rate=2e-3, warmup_steps=100, clip_norm=10, validate_every=400),
        dagger=DaggerConfig(
            steps=1200,
            learning_rate=2e-3,
            warmup_steps=20,
            final_rate_share=0.05,
            clip_norm=10,
            steps_per_round=200,
            episodes_per_round=4000,
        ),
        validation=ValidationConfig(held_out_scenes=7),
    )


PRESETS: dict[str, Callable[[], TrainConfig]] = {"r2r-cpu": r2r_cpu}


def preset(name: str) -> TrainConfig:
    """A recipe by name. Change it with `dataclasses.replace`."""
    require_choice("preset", name, PRESETS)
    return PRESETS[name]()
