"""A run that is paused and resumed ends with the very weights of an unbroken one."""

from dataclasses import replace

import pytest
import torch
from tests.hub import require_model
from tests.tiny import DUET, HAMT, MAPPING, flight_config, run_config

from gela_agent.checkpoint import Checkpoint
from gela_envs.language.hub import PHRASE_MODEL
from gela_training import (
    AlignConfig,
    InteractiveConfig,
    PretrainConfig,
    RlConfig,
    SpeakerConfig,
    SpokenConfig,
    ValidationConfig,
    train,
)
from gela_training.runs.run import Run


def walker(**changes):
    return run_config(split="val_seen", **changes)


def drone(policy="gela", **stages):
    return replace(flight_config(**stages), policy=policy, max_steps=12)


def mapper(model):
    interactive = InteractiveConfig(steps=2, batch_size=3)
    return walker(imitation=1, dagger=1, interactive=interactive, rl=1, policy="map", model=model)


def reusing(config, method):
    """Returns the config with RL whose first collection serves four updates."""
    rl = RlConfig(steps=6, method=method, batch_size=4, batches_per_collection=2, epochs=2, kl_weight=1, group_size=4)
    return replace(config, rl=rl)


def pretraining():
    pretrain = PretrainConfig(steps=8, batch_size=4, validation_samples=4, validate_every=3, mrc=0)
    validation = ValidationConfig("val_unseen", episodes=8)
    return walker(pretrain=pretrain, imitation=1, model=replace(HAMT, freeze_text=True), validation=validation)


def aligning():
    require_model(PHRASE_MODEL)
    model = replace(MAPPING, word_vectors=PHRASE_MODEL, alignment_rank=8)
    align = AlignConfig(steps=3, batch_size=4, last_steps=2)
    return run_config(align=align, imitation=1, task="reverie", policy="map", model=model)


def speaking():
    spoken = SpokenConfig(
        steps=4,
        batch_size=4,
        steps_per_round=2,
        episodes_per_round=6,
        teacher_episodes=5,
        taught_episodes=7,
        real_share=1 / 3,
        speaker=SpeakerConfig(paths=40, steps=4, least_ndtw=0),
    )
    validation = ValidationConfig(held_out_scenes=3, episodes=8)
    return run_config(spoken=spoken, policy="map", model=MAPPING, split="train@400", validation=validation)


# A function that returns the config, and the number of updates after which the run is paused.
RUNS = {
    "imitation": (lambda: walker(imitation=4), 2),
    "dagger": (lambda: walker(dagger=4), 2),
    "rl": (lambda: walker(rl=4), 2),
    "rl of the paper's model": (lambda: walker(rl=4, model=HAMT), 2),
    "three stages on two threads": (lambda: walker(imitation=1, dagger=2, rl=1, replay_threads=2), 2),
    "pre-training": (pretraining, 4),
    "aligning a goal's words": (aligning, 2),
    "spoken episodes": (speaking, 1),
    "map": (lambda: mapper(MAPPING), 3),
    "duet": (lambda: mapper(replace(DUET, attention_dropout=0)), 3),
    "drone": (lambda: drone(imitation=1, dagger=2, rl=1), 2),
    "seq2seq": (lambda: drone("seq2seq", imitation=1, dagger=2, rl=1), 2),
    "cma": (lambda: drone("cma", imitation=1, dagger=2, rl=1), 2),
    "ppo within a collection": (lambda: reusing(walker(rl=1), "ppo"), 3),
    "groups within a collection": (lambda: reusing(walker(rl=1), "group"), 3),
    "a drone's ppo within a collection": (lambda: reusing(drone(rl=1), "ppo"), 3),
    "a drone's groups within a collection": (lambda: reusing(drone(rl=1), "group"), 3),
}


def last_checkpoint(folder):
    return Checkpoint.read(Run(folder).last)


@pytest.mark.matrix
@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, name):
    make_config, pause_after = RUNS[name]
    config = make_config()
    train(config, tmp_path / "unbroken")
    unbroken = last_checkpoint(tmp_path / "unbroken")
    assert unbroken.notes["steps"] == {key: stage.steps for key, stage in config.active_stages.items()}

    train(config, tmp_path / "resumed", stop_after=pause_after)
    paused = last_checkpoint(tmp_path / "resumed")
    assert any(not torch.equal(weight, unbroken.weights[key]) for key, weight in paused.weights.items())

    assert train(config, tmp_path / "resumed", resume=True) == Run(tmp_path / "resumed").best
    resumed = last_checkpoint(tmp_path / "resumed")
    assert resumed.notes["steps"] == unbroken.notes["steps"]
    torch.testing.assert_close(resumed.weights, unbroken.weights, atol=0, rtol=0)
