"""GELA's recipes indoors."""

from dataclasses import replace

from gela_agent import GelaConfig
from gela_training.config.train import TrainConfig
from gela_training.data.splits import ValidationConfig
from gela_training.stages.imitation import DaggerConfig, ImitationConfig
from gela_training.stages.pretraining import PretrainConfig
from gela_training.stages.reinforcement import RlConfig

SMALL = GelaConfig(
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
    backtrack=False,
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
CPU_PRETRAINING = PretrainConfig(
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
CPU_DAGGER = DaggerConfig(
    steps=2000,
    learning_rate=2e-3,
    warmup_steps=20,
    final_rate_share=0.02,
    clip_norm=10,
    validate_every=400,
    steps_per_round=400,
    episodes_per_round=5000,
)
PAPER_PRETRAINING = PretrainConfig(  # what GELA's and DUET's have in common
    learning_rate=5e-5,
    final_rate_share=0.0,
    splits=("pretrain/train_gel", "pretrain/train_prevalent_generated"),
    validation_samples=8192,
)


def r2r_cpu() -> TrainConfig:
    """A small R2R policy from scratch, on two cores."""
    base = _small_from_scratch().with_stage("imitation", steps=800, validate_every=800)
    return replace(base.with_stage("dagger", steps=1600, episodes_per_round=4000), agents=16)


def _small_from_scratch() -> TrainConfig:
    return TrainConfig(
        tokenizer="train",
        model=replace(SMALL, pointer_weight=3, pointer_pace=1.5),  # people spend many words on where to stop
        imitation=ImitationConfig(steps=1200, learning_rate=2e-3, warmup_steps=100, clip_norm=10, validate_every=1200),
        dagger=replace(CPU_DAGGER, teacher_share_decay=0.7),
        validation=ValidationConfig(held_out_scenes=5),
        replay_threads=2,
    )


def r2r_cpu_grounded() -> TrainConfig:
    """The paper's pre-training on labels made from captions, then a longer r2r-cpu."""
    rl = RlConfig(learning_rate=1e-4, warmup_steps=20, final_rate_share=0.1, clip_norm=10, validate_every=150)
    pretraining = replace(CPU_PRETRAINING, labels="captions", feature_dropout=0.3)
    base = _small_from_scratch()
    return replace(base, stages=(pretraining, *base.stages, rl))


def cvdn_cpu() -> TrainConfig:
    """r2r-cpu's network for CVDN, chosen by goal progress."""
    return replace(_small_from_scratch(), task="cvdn", validation=ValidationConfig(held_out_scenes=5, metrics=("gp",)))


def r4r_cpu() -> TrainConfig:
    """r2r-cpu's network for R4R, where it may turn back. It is chosen by nDTW and SDTW."""
    base = r2r_cpu().with_stage("dagger", teacher_episodes=15_000)
    validation = replace(base.validation, episodes=1000, metrics=("ndtw", "sdtw"))
    return replace(base, task="r4r", model=replace(base.model, backtrack=True, pointer_pace=1), validation=validation)


def rxr_cpu() -> TrainConfig:
    """r4r-cpu for RxR's long texts, in the training split's own words of each language."""
    base = r4r_cpu()
    model = replace(base.model, text_positions=250, mirror_rate=0)  # which would swap only English words
    return replace(base, task="rxr", model=model)


def houses_demo() -> TrainConfig:
    """The indoor half of `gela demo`: a few minutes in the built-in houses."""
    return TrainConfig(
        model=replace(SMALL, hidden=64, feed_forward=128, text_layers=0, dropout=0, feature_dropout=0, mirror_rate=0),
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
        replay_threads=2,
    )


def houses_grounded() -> TrainConfig:
    """Pre-training on the built-in houses' true labels, then as houses-demo."""
    base = houses_demo()
    return replace(base, stages=(replace(CPU_PRETRAINING, batch_size=32, learning_rate=3e-3), *base.stages))


def r2r_paper() -> TrainConfig:
    """The paper's R2R fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        extra_split="prevalent",
        reward="hamt",
        truncation="hamt",
        model=GelaConfig(freeze_text=True, freeze_history=True),
        rl=RlConfig(steps=100_000, batch_size=16, learning_rate=1e-5, validate_every=2000),
        validation=ValidationConfig(split="val_unseen", metrics=("sr", "spl_ref")),
        envs=0,
    )


def r2r_paper_grounded() -> TrainConfig:
    """GELA itself: the paper's pre-training from --init, then r2r-paper. It too selects on val_unseen."""
    pretraining = replace(
        PAPER_PRETRAINING, steps=200_000, batch_size=128, warmup_steps=100, validate_every=2000, box_frame="world"
    )
    base = r2r_paper()
    return replace(base, stages=(pretraining, *base.stages))


def cvdn_paper() -> TrainConfig:
    """The paper's CVDN fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        task="cvdn",
        truncation="hamt",
        supervision="mixed",
        reward="hamt",
        model=GelaConfig(text_sees_vision=False),
        rl=RlConfig(steps=100_000, batch_size=8, learning_rate=1e-5, validate_every=1000),
        validation=ValidationConfig(split="val_unseen", metrics=("gp",)),
        envs=0,
    )
