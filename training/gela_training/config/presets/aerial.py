"""Recipes in the air."""

from dataclasses import replace
from typing import Any

from gela_agent import Eyes, RecurrentConfig
from gela_envs.language.hub import PHRASE_MODEL
from gela_training.config.presets.indoor import CPU_PRETRAINING, SMALL
from gela_training.config.train import TrainConfig
from gela_training.data.splits import ValidationConfig
from gela_training.stages.imitation import DaggerConfig, ImitationConfig
from gela_training.stages.reinforcement import RlConfig

_AERIAL_PRETRAINING = replace(CPU_PRETRAINING, steps=400, mlm=0, itm=0, sar=0, sprel=0, clip_norm=1)

# The supplement's batch size and rate, in the original's plain Adam. An epoch is the full dataset's 16,386 episodes.
_AERIAL_EPOCH = 16_386 // 4
_AERIAL_ADAM: dict[str, Any] = {"batch_size": 4, "learning_rate": 2.5e-4, "weight_decay": 0.0, "clip_norm": 1e9}
_AERIAL_ADAM["validate_every"] = 5 * _AERIAL_EPOCH


def aerial_cpu() -> TrainConfig:
    """A small GELA drone from scratch, on two cores, with 64×64 frames."""
    model = replace(SMALL, hidden=64, feed_forward=128, text_positions=300, dropout=0, feature_dropout=0)
    model = replace(model, recent_steps=1, pooled_steps=(8,))
    return TrainConfig(
        task="aerial",
        split="varied_train",
        teacher="corners",
        model=replace(model, text_layers=0, cross_layers=1, text_window=0, patch_tokens=False),
        recurrent=RecurrentConfig(hidden=128),
        eyes=Eyes("histogram", rgb_size=64, depth_size=64),
        inflection_weight=3.0,
        imitation=ImitationConfig(
            steps=1600,
            batch_size=6,
            learning_rate=2e-3,
            warmup_steps=50,
            clip_norm=1,
            validate_every=1600,
            from_store=True,
        ),
        dagger=DaggerConfig(
            steps=1800,
            batch_size=6,
            learning_rate=1.5e-3,
            warmup_steps=20,
            final_rate_share=0.02,
            clip_norm=1,
            validate_every=600,
            steps_per_round=600,
            episodes_per_round=700,
            teacher_share=0.5,
            teacher_share_decay=0.5,
        ),
        validation=ValidationConfig(split="varied_val_seen", episodes=100, metrics=("sr", "ndtw")),
        replay_threads=2,
        micro_batch_tokens=65536,
    )


def aerial_cpu_text() -> TrainConfig:
    """aerial-cpu with pretrained words, for people's instructions."""
    base = aerial_cpu().with_stage("imitation", steps=2400, validate_every=2400)
    model = replace(base.model, text_encoder=PHRASE_MODEL, text_encoder_layers=2)
    return replace(base, model=model, envs=2, agents=32)


def aerial_cpu_pilot() -> TrainConfig:
    """For the pilots' cities: longer, and with a frame encoder that sees shapes."""
    base = aerial_cpu_text().with_settings(split="pilot_train")
    base = base.with_stage("imitation", steps=6000, final_rate_share=0.02, validate_every=6000)
    base = base.with_stage("dagger", steps=0)  # which is not shown to pay there
    validation = replace(base.validation, split="pilot_val_seen", episodes=360)
    return replace(base, eyes=replace(base.eyes, encoder="regions"), validation=validation)


def map2seq_cpu() -> TrainConfig:
    """A drone that follows people's directions through Manhattan, on two cores."""
    base = aerial_cpu_text().for_task("map2seq").with_settings(split="augmented", teacher="streets")
    base = base.with_stage("imitation", steps=8000, batch_size=16, validate_every=2000, final_rate_share=0.02)
    base = base.with_stage("imitation", optimiser="muon", learning_rate=3e-3, weight_decay=0.05, decay_vectors=False)
    base = base.with_stage("dagger", steps=0)  # which is not shown to pay here
    return replace(
        base,
        model=replace(base.model, hidden=96, cross_layers=0, dropout=0.15, pointer_weight=0.5),
        inflection_weight=4.0,
        validation=ValidationConfig(split="held_out", metrics=("tc", "ndtw")),
    )


def streets_cpu() -> TrainConfig:
    """map2seq-cpu's drone, more briefly, on the flights that `gela data routes` made in a scene of your own."""
    base = map2seq_cpu().for_task("aerial").with_settings(split="train", max_steps=250)
    base = base.with_stage("imitation", steps=2000, validate_every=1000)
    return replace(base, validation=ValidationConfig(episodes=200, metrics=("sr", "ndtw")))


def cities_demo() -> TrainConfig:
    """The aerial half of `gela demo`: a few minutes on the built-in cities' short flights."""
    base = aerial_cpu().with_settings(split="varied_short_train")
    base = base.with_stage("imitation", steps=1200, final_rate_share=0.05).with_stage("dagger", steps=0)
    return replace(base, validation=replace(base.validation, split="varied_short_val_seen"))


def cities_grounded() -> TrainConfig:
    """Pre-training on the built-in cities' labels, then as cities-demo."""
    base = cities_demo()
    return replace(base, stages=(_AERIAL_PRETRAINING, *base.stages))


def aerial_tf() -> TrainConfig:
    """AerialVLN's CMA by teacher forcing, for real scenes: ten epochs of the full dataset."""
    return TrainConfig(
        task="aerial",
        policy="cma",
        teacher="recorded",
        inflection_weight=1.9,
        imitation=ImitationConfig(steps=10 * _AERIAL_EPOCH, from_store=True, **_AERIAL_ADAM),
        dagger=DaggerConfig(store_limit_gb=100),
        validation=ValidationConfig(metrics=("sr", "ndtw")),
    )


def aerial_dagger() -> TrainConfig:
    """aerial-tf, then DAgger with the teacher that heads for the goal."""
    rounds = DaggerConfig(
        steps=9 * 5 * _AERIAL_EPOCH,
        steps_per_round=5 * _AERIAL_EPOCH,
        episodes_per_round=5000,
        teacher_share=0.75,
        teacher_share_decay=0.75,
        store_limit_gb=800,
        **_AERIAL_ADAM,
    )
    base = aerial_tf().with_settings(teacher="goal").with_stage("imitation", steps=5 * _AERIAL_EPOCH)
    return replace(base, stages=(base.imitation, rounds))


def aerial_lag() -> TrainConfig:
    """aerial-tf, then DAgger with look-ahead guidance."""
    return aerial_dagger().with_settings(teacher="lag")


def aerial_gela() -> TrainConfig:
    """GELA for real scenes: pretrained encoders, grounded pre-training, imitation, LAG DAgger, then RL."""
    small = aerial_cpu_text().model
    shared: dict[str, Any] = {"batch_size": 8, "warmup_steps": 200, "final_rate_share": 0.1, "clip_norm": 1}
    return TrainConfig(
        task="aerial",
        model=replace(
            small,
            hidden=256,
            heads=4,
            feed_forward=1024,
            cross_layers=3,
            critic_hidden=256,
            recent_steps=4,
            pooled_steps=(16, 64),
            text_encoder_layers=None,
            patch_tokens=True,
            weight_std=0.03,
            dropout=0.1,
            feature_dropout=0.2,
        ),
        inflection_weight=1.9,
        pretrain=replace(
            _AERIAL_PRETRAINING, steps=10_000, learning_rate=3e-4, validate_every=2500, samples_per_stored_flight=8
        ),
        imitation=ImitationConfig(steps=20_000, learning_rate=3e-4, validate_every=10_000, from_store=True, **shared),
        dagger=DaggerConfig(
            steps=20_000,
            learning_rate=2e-4,
            validate_every=5000,
            steps_per_round=5000,
            episodes_per_round=2500,
            teacher_share=0.75,
            teacher_share_decay=0.75,
            store_limit_gb=500,
            **shared,
        ),
        rl=RlConfig(
            steps=500,
            learning_rate=2e-5,
            validate_every=250,
            collisions=True,
            from_store=True,
            steps_per_scene=10,
            batch_size=16,
            warmup_steps=20,
            clip_norm=1,
        ),
        validation=ValidationConfig(episodes=120, metrics=("sr", "ndtw")),
        agents=2,
        micro_batch_tokens=65536,
    )
