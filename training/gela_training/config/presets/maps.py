"""The map policy's recipes."""

from dataclasses import asdict, replace

from gela_agent import GelaConfig
from gela_envs.language.hub import PHRASE_MODEL
from gela_training.config.presets.indoor import CPU_DAGGER, PAPER_PRETRAINING, SMALL
from gela_training.config.train import TrainConfig
from gela_training.data.splits import ValidationConfig
from gela_training.stages.aligning import AlignConfig
from gela_training.stages.imitation import ImitationConfig, InteractiveConfig
from gela_training.stages.spoken import SpokenConfig


def r2r_map_cpu() -> TrainConfig:
    """A small map policy for R2R from scratch, on two cores. It wants the features of --views."""
    model = replace(
        SMALL,
        pointer=False,
        backtrack=True,
        word_vectors=PHRASE_MODEL,
        text_shares=16,
        map_layers=1,
        fusion="routes",
        learned_return=True,
    )
    dagger = replace(CPU_DAGGER, steps=1200, teacher_share=0.3)
    return TrainConfig(
        policy="map",
        tokenizer="train",
        model=model,
        imitation=ImitationConfig(steps=400, learning_rate=2e-3, warmup_steps=50, clip_norm=10, validate_every=400),
        dagger=dagger,
        spoken=replace(SpokenConfig(**asdict(dagger)), steps=0, learning_rate=1e-3),  # for those who give it steps
        validation=ValidationConfig(held_out_scenes=5),
        envs=2,
        agents=128,
        replay_threads=2,
        micro_batch_tokens=32768,
    )


def r2r_map_quick() -> TrainConfig:
    """A sixth of r2r-map-cpu's updates, with no Ray: a first look, or a trial of an idea."""
    base = r2r_map_cpu().with_stage("imitation", steps=100, warmup_steps=20, validate_every=100)
    base = base.with_stage("dagger", steps=150, final_rate_share=0.5, validate_every=50)
    base = base.with_stage("dagger", steps_per_round=50, episodes_per_round=1000, teacher_episodes=1000)
    return replace(base, envs=0)


def r2r_map_cpu_grounded() -> TrainConfig:
    """r2r-map-cpu, after it has learned to align words with what it sees."""
    base = r2r_map_cpu()
    return replace(base, model=replace(base.model, alignment_rank=16), stages=(AlignConfig(steps=500), *base.stages))


def reverie_cpu() -> TrainConfig:
    """r2r-map-cpu with an object head for REVERIE, chosen by SR and RGS."""
    base = r2r_map_cpu().with_stage("imitation", steps=300, validate_every=300, objectives=("object",))
    base = base.with_stage("dagger", steps=600, steps_per_round=300, validate_every=300, objectives=("object",))
    return replace(base, task="reverie", validation=replace(base.validation, metrics=("sr", "rgs")))


def r2r_duet() -> TrainConfig:
    """DUET's R2R fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    return TrainConfig(
        policy="map",
        max_tokens=200,
        truncation="hamt",
        model=GelaConfig(text_sees_vision=False, history_steps=100),
        interactive=InteractiveConfig(steps=20_000, batch_size=8, learning_rate=1e-5, validate_every=1000),
        validation=ValidationConfig(split="val_unseen", metrics=("spl_ref",)),
        envs=0,
    )


def r2r_duet_grounded() -> TrainConfig:
    """DUET's pre-training with GELA's grounding as a fourth task, then r2r-duet. It too selects on val_unseen."""
    pretraining = replace(PAPER_PRETRAINING, steps=100_000, warmup_steps=10_000, validate_every=2500, max_tokens=None)
    pretraining = replace(pretraining, mlm=1, mrc=1, itm=0, sap=1, sar=0, sprel=0, gel=1)
    base = r2r_duet()
    return replace(base, stages=(pretraining, *base.stages))


def reverie_duet() -> TrainConfig:
    """DUET's REVERIE fine-tuning, from --init. Like the paper, it selects on val_unseen."""
    base = r2r_duet().with_stage("interactive", objectives=("object",))
    return replace(base, task="reverie").with_settings(teacher="any_goal")
