"""Named recipes. Each is a function that returns a whole config; its docstring's first line is shown as help."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gela_agent import GelaConfig, RecurrentConfig
from gela_agent.encoders.frame_encoder import Eyes
from gela_core.errors import require_choice
from gela_envs.hub import PHRASE_MODEL
from gela_training.config.train import TrainConfig
from gela_training.data.splits import ValidationConfig
from gela_training.stages.dagger import DaggerConfig
from gela_training.stages.imitation import ImitationConfig
from gela_training.stages.pretraining import PretrainConfig
from gela_training.stages.reinforcement import RlConfig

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
    pointer=True,
    gated_reading=True,
    candidates_only=True,
    extra_cues=True,
    mirror_rate=0.5,
)

# Few steps go further on the tasks nearest to acting. Neither captions nor the houses have the logits that MRC needs.
_CPU_PRETRAINING = PretrainConfig(
    steps=1000,
    learning_rate=2e-3,
    warmup_steps=50,
    validate_every=500,
    mlm=1,
    mrc=0,
    itm=0.5,
    sap=3,
    sar=0.5,
    sprel=0.25,
    gel=5,
    form="paper",
    max_tokens=None,
)

_AERIAL_PRETRAINING = replace(_CPU_PRETRAINING, steps=400, mlm=0, itm=0, sar=0, sprel=0, clip_norm=1)

# The supplement's batch size and rate, in the original's plain Adam. An epoch is the full dataset's 16,386 episodes.
_AERIAL_EPOCH = 16_386 // 4
_AERIAL_ADAM: dict[str, Any] = {"batch_size": 4, "learning_rate": 2.5e-4, "weight_decay": 0.0, "clip_norm": 1e9}
_AERIAL_ADAM["validate_every"] = 5 * _AERIAL_EPOCH


def r2r_cpu() -> TrainConfig:
    """A small R2R policy from scratch, on two cores."""
    longer = _small_from_scratch()
    imitation = replace(longer.imitation, steps=800, validate_every=800)
    return replace(
        longer, imitation=imitation, dagger=replace(longer.dagger, steps=1600, episodes_per_round=4000), agents=16
    )


def _small_from_scratch() -> TrainConfig:
    return TrainConfig(
        tokenizer="train",
        model=replace(_SMALL, pointer_weight=3, pointer_pace=1.5),  # people spend many words on where to stop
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


def r2r_cpu_grounded() -> TrainConfig:
    """The whole recipe on two cores: pre-training on labels made from captions, imitation, DAgger and RL."""
    rl = RlConfig(
        steps=150, learning_rate=1e-4, warmup_steps=20, final_rate_share=0.1, clip_norm=10, validate_every=150
    )
    return replace(
        _small_from_scratch(), pretrain=replace(_CPU_PRETRAINING, labels="captions", feature_dropout=0.3), rl=rl
    )


def cvdn_cpu() -> TrainConfig:
    """The same network for CVDN, chosen by goal progress."""
    return replace(_small_from_scratch(), task="cvdn", validation=ValidationConfig(held_out_scenes=5, metrics=("gp",)))


def reverie_cpu() -> TrainConfig:
    """The same network with an object head for REVERIE, chosen by SR and RGS."""
    base = r2r_cpu()
    stages: dict[str, Any] = {name: replace(getattr(base, name), objectives=("object",)) for name in base.active_stages}
    return replace(base, task="reverie", validation=replace(base.validation, metrics=("sr", "rgs")), **stages)


def r4r_cpu() -> TrainConfig:
    """The same network for R4R, where it may turn back. It is chosen by nDTW and SDTW."""
    base = r2r_cpu()
    return replace(
        base,
        task="r4r",
        model=replace(base.model, no_backtrack=False, pointer_pace=1),
        dagger=replace(base.dagger, teacher_episodes=15_000),
        validation=replace(base.validation, episodes=1000, metrics=("ndtw", "sdtw")),
    )


def rxr_cpu() -> TrainConfig:
    """The same for RxR's long texts, in the training split's own words of each language."""
    base = r4r_cpu()
    model = replace(base.model, text_positions=250, mirror_rate=0)  # which would swap only English words
    return replace(base, task="rxr", model=model)


def houses_demo() -> TrainConfig:
    """The indoor half of `gela demo`: a few minutes in the built-in houses."""
    return TrainConfig(
        model=replace(_SMALL, hidden=64, feed_forward=128, text_layers=0, dropout=0, feature_dropout=0, mirror_rate=0),
        imitation=ImitationConfig(
            steps=1200, batch_size=32, learning_rate=3e-3, warmup_steps=50, clip_norm=5, validate_every=1200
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


def houses_grounded() -> TrainConfig:
    """Pre-training on the built-in houses' true labels, then as houses-demo."""
    return replace(houses_demo(), pretrain=replace(_CPU_PRETRAINING, batch_size=32, learning_rate=3e-3))


def r2r_paper() -> TrainConfig:
    """The paper's R2R fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        extra_split="prevalent",
        options={"reward": "hamt"},
        truncation="hamt",
        model=GelaConfig(freeze_text=True, freeze_history=True),
        rl=RlConfig(steps=100_000, batch_size=16, learning_rate=1e-5, validate_every=2000),
        validation=ValidationConfig(split="val_unseen", metrics=("sr", "spl_ref")),
        envs=0,
    )


def r2r_paper_grounded() -> TrainConfig:
    """GELA itself: the paper's pre-training from --init, then r2r-paper. It too selects on val_unseen."""
    pretraining = PretrainConfig(
        steps=200_000,
        batch_size=128,
        learning_rate=5e-5,
        warmup_steps=100,
        final_rate_share=0.0,
        validate_every=2000,
        box_frame="world",
        splits=("pretrain/train_gel", "pretrain/train_prevalent_generated"),
        validation_samples=8192,
    )
    return replace(r2r_paper(), pretrain=pretraining)


def cvdn_paper() -> TrainConfig:
    """The paper's CVDN fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        task="cvdn",
        truncation="hamt",
        supervision="mixed",
        options={"reward": "hamt"},
        model=GelaConfig(text_sees_vision=False),
        rl=RlConfig(steps=100_000, batch_size=8, learning_rate=1e-5, validate_every=1000),
        validation=ValidationConfig(split="val_unseen", metrics=("gp",)),
        envs=0,
    )


def aerial_cpu() -> TrainConfig:
    """A small GELA drone from scratch, on two cores, with 64×64 frames."""
    model = replace(_SMALL, hidden=64, feed_forward=128, text_positions=300, dropout=0, feature_dropout=0)
    return TrainConfig(
        task="aerial",
        split="varied_train",
        teacher="corners",
        model=replace(
            model,
            text_layers=0,
            cross_layers=1,
            text_window=0,
            patch_tokens=False,
            recent_steps=1,
            pooled_steps=(8,),
        ),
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
        lanes=2,
        micro_batch_tokens=65536,
    )


def aerial_cpu_text() -> TrainConfig:
    """The same with pretrained words, for people's instructions."""
    base = aerial_cpu()
    return replace(
        base,
        model=replace(base.model, text_encoder=PHRASE_MODEL, text_encoder_layers=2),
        imitation=replace(base.imitation, steps=2400, validate_every=2400),
        envs=2,
        agents=32,
    )


def aerial_cpu_pilot() -> TrainConfig:
    """The same for the pilots' cities: longer, and with a frame encoder that sees shapes."""
    base = aerial_cpu_text()
    return replace(
        base,
        split="pilot_train",
        eyes=replace(base.eyes, encoder="regions"),
        imitation=replace(base.imitation, steps=3000, validate_every=3000),
        dagger=replace(base.dagger, steps=3000, steps_per_round=1000, validate_every=1000),
        validation=replace(base.validation, split="pilot_val_seen", episodes=200),
    )


def cities_demo() -> TrainConfig:
    """The aerial half of `gela demo`: a few minutes on the built-in cities' short flights."""
    full = aerial_cpu()
    return replace(
        full,
        split="varied_short_train",
        imitation=replace(full.imitation, steps=1200, final_rate_share=0.05),
        dagger=replace(full.dagger, steps=0),
        validation=replace(full.validation, split="varied_short_val_seen"),
    )


def cities_grounded() -> TrainConfig:
    """Pre-training on the built-in cities' labels, then as cities-demo."""
    return replace(cities_demo(), pretrain=_AERIAL_PRETRAINING)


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
    """The same by DAgger, with the teacher that heads for the goal."""
    rounds = DaggerConfig(
        steps=9 * 5 * _AERIAL_EPOCH,
        steps_per_round=5 * _AERIAL_EPOCH,
        episodes_per_round=5000,
        teacher_share=0.75,
        teacher_share_decay=0.75,
        store_limit_gb=800,
        **_AERIAL_ADAM,
    )
    first = aerial_tf()
    return replace(first, teacher="goal", imitation=replace(first.imitation, steps=5 * _AERIAL_EPOCH), dagger=rounds)


def aerial_lag() -> TrainConfig:
    """The same by DAgger with look-ahead guidance."""
    return replace(aerial_dagger(), teacher="lag")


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


PRESETS: dict[str, Callable[[], TrainConfig]] = {
    "r2r-cpu": r2r_cpu,
    "r2r-cpu-grounded": r2r_cpu_grounded,
    "cvdn-cpu": cvdn_cpu,
    "reverie-cpu": reverie_cpu,
    "r4r-cpu": r4r_cpu,
    "rxr-cpu": rxr_cpu,
    "r2r-paper": r2r_paper,
    "r2r-paper-grounded": r2r_paper_grounded,
    "cvdn-paper": cvdn_paper,
    "aerial-cpu": aerial_cpu,
    "aerial-cpu-text": aerial_cpu_text,
    "aerial-cpu-pilot": aerial_cpu_pilot,
    "aerial-gela": aerial_gela,
    "aerial-tf": aerial_tf,
    "aerial-dagger": aerial_dagger,
    "aerial-lag": aerial_lag,
    "houses-demo": houses_demo,
    "cities-demo": cities_demo,
    "houses-grounded": houses_grounded,
    "cities-grounded": cities_grounded,
}


def preset(name: str) -> TrainConfig:
    """A recipe by name. Change it with `dataclasses.replace`."""
    require_choice("preset", name, PRESETS)
    return PRESETS[name]()
