"""Named recipes. Each is a function that returns a whole config; its docstring's first line is shown as help."""

from collections.abc import Callable
from dataclasses import replace

from gela_agent import GelaConfig
from gela_sim_bridge.errors import require_choice
from gela_training.config import DaggerConfig, ImitationConfig, RlConfig, TrainConfig, ValidationConfig

_SMALL = GelaConfig(
    hidden=96,
    heads=2,
    feed_forward=192,
    text_layers=1,
    panorama_layers=0,
    cross_layers=2,
    critic_hidden=96,
    text_positions=128,
    text_sees_vision=False,
    attention_dropout=0.0,
    feature_dropout=0.3,
    critic_dropout=0.0,
    no_backtrack=True,
    pre_norm=True,
    weight_std=0.05,
    text_window=1,
    clause_positions=True,
    gated_reading=True,
    candidates_only=True,
    extra_cues=True,
    mirror_rate=0.5,
)


def r2r_cpu() -> TrainConfig:
    """A small R2R policy from scratch, on two cores."""
    return TrainConfig(
        tokenizer="train",
        model=_SMALL,
        imitation=ImitationConfig(steps=1200, learning_rate=2e-3, warmup_steps=100, clip_norm=10, validate_every=1200),
        dagger=DaggerConfig(
            steps=2000,
            learning_rate=2e-3,
            warmup_steps=20,
            final_rate_share=0.02,
            clip_norm=10,
            validate_every=400,
            steps_per_round=400,
            episodes_per_round=5000,
            teacher_share_decay=0.7,
        ),
        validation=ValidationConfig(held_out_scenes=5),
        lanes=2,
    )


def cvdn_cpu() -> TrainConfig:
    """The same network and schedule for CVDN, chosen by goal progress."""
    return replace(r2r_cpu(), task="cvdn", validation=ValidationConfig(held_out_scenes=5, metrics=("gp",)))


def houses_demo() -> TrainConfig:
    """The indoor half of `gela demo`: a few minutes in the built-in houses."""
    return TrainConfig(
        model=replace(_SMALL, hidden=64, feed_forward=128, text_layers=0, dropout=0, feature_dropout=0, mirror_rate=0),
        imitation=ImitationConfig(
            steps=1000, batch_size=32, learning_rate=3e-3, warmup_steps=50, clip_norm=5, validate_every=1000
        ),
        dagger=DaggerConfig(
            steps=300,
            batch_size=32,
            learning_rate=3e-3,
            warmup_steps=10,
            final_rate_share=0.02,
            clip_norm=5,
            steps_per_round=300,
            episodes_per_round=1000,
            teacher_episodes=6000,
        ),
        validation=ValidationConfig(episodes=200),
        lanes=2,
    )


def r2r_paper() -> TrainConfig:
    """The paper's R2R fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        extra_split="prevalent",
        truncation="hamt",
        model=GelaConfig(freeze_text=True, freeze_history=True),
        rl=RlConfig(steps=100_000, batch_size=16, learning_rate=1e-5, validate_every=2000),
        validation=ValidationConfig(split="val_unseen", metrics=("sr", "spl_ref")),
        envs=0,
    )


def cvdn_paper() -> TrainConfig:
    """The paper's CVDN fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        task="cvdn",
        truncation="hamt",
        supervision="mixed",
        model=GelaConfig(text_sees_vision=False),
        rl=RlConfig(steps=100_000, batch_size=8, learning_rate=1e-5, validate_every=1000),
        validation=ValidationConfig(split="val_unseen", metrics=("gp",)),
        envs=0,
    )


PRESETS: dict[str, Callable[[], TrainConfig]] = {
    "r2r-cpu": r2r_cpu,
    "cvdn-cpu": cvdn_cpu,
    "r2r-paper": r2r_paper,
    "cvdn-paper": cvdn_paper,
    "houses-demo": houses_demo,
}


def preset(name: str) -> TrainConfig:
    """A recipe by name. Change it with `dataclasses.replace`."""
    require_choice("preset", name, PRESETS)
    return PRESETS[name]()
