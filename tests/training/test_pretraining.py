import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tests.tiny import HAMT, MAPPING, SMALL, flight_config, run_config

from gela_agent import load_policy
from gela_agent.checkpoint import Checkpoint, read_notes
from gela_envs import InputError
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.gel_writer import GelPhrase, GelWriter
from gela_envs.indoor.tasks.r2r import R2R
from gela_training import (
    PretrainConfig,
    StageSetup,
    StepContext,
    ValidationConfig,
    evaluate,
    train,
)
from gela_training.data.collector import Collector
from gela_training.engine.initial_policy import initial_policy
from gela_training.engine.learner import Learner
from gela_training.engine.run_splits import open_splits
from gela_training.runs.run import Run

NO_TASKS = dict.fromkeys(("mlm", "mrc", "itm", "sap", "sar", "sprel", "gel"), 0)
HAMTS_TASKS = [name for name in NO_TASKS if name != "gel"]
QUIET = {"dropout": 0, "attention_dropout": 0, "feature_dropout": 0, "mirror_rate": 0}


def pretraining(steps, **changes):
    return PretrainConfig(**{"steps": steps, "batch_size": 4, "validation_samples": 4, "mrc": 0} | changes)


def in_houses(pretrain, **changes):
    """Trained on val_seen, whose labels are few enough to read at once."""
    validation = ValidationConfig("val_unseen", episodes=64)
    return run_config(**{"pretrain": pretrain, "split": "val_seen", "validation": validation} | changes)


def weights(folder):
    return load_policy(Run(folder).last).state_dict()


@pytest.fixture(scope="module")
def with_logits(tmp_path_factory):
    """The houses' features, with the first eight again as the logits of eight classes."""
    worlds = [R2R.options(split=split).open() for split in ("train", "val_unseen")]
    keys = [key for world in worlds for key in world.dataset.panorama_keys]
    values = worlds[0].features.panoramas(worlds[0].features.rows(keys)[0])
    path = tmp_path_factory.mktemp("logits") / "features.hdf5"
    panoramas = ((*key.split("_", 1), np.hstack([each, each[:, :8]])) for key, each in zip(keys, values, strict=True))
    write_features(path, panoramas, compress=False, logit_columns=8)
    return str(path)


def held_out_losses(config, folder):
    """Each figure before training, and after it."""
    frozen = replace(config.pretrain, steps=1, learning_rate=0)
    for name, settings in {"before": frozen, "after": config.pretrain}.items():
        train(replace(config, pretrain=settings), folder / name)
        yield Checkpoint.read(Run(folder / name).pretrained).notes["validation"]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["gel", *(pytest.param(each, marks=pytest.mark.learning) for each in HAMTS_TASKS)])
def test_each_loss_falls_in_unseen_houses(tmp_path, with_logits, task):
    settings = pretraining(250 if task == "itm" else 80, batch_size=16, learning_rate=3e-3, validation_samples=256)
    config = in_houses(replace(settings, **NO_TASKS | {task: 1}), features=with_logits)
    before, after = held_out_losses(replace(config, model=replace(SMALL, hidden=32, **QUIET)), tmp_path)
    for loss in ("epp", "lbp", "elsa") if task == "gel" else [task]:
        assert after[loss] < 0.95 * before[loss], loss


@pytest.mark.learning
@pytest.mark.parametrize("tasks", ["itm", "mlm mrc sap sar sprel gel"])
def test_every_loss_of_a_map_policy_falls_in_unseen_houses(tmp_path, with_logits, tasks):
    weights = NO_TASKS | dict.fromkeys(tasks.split(), 1)
    settings = pretraining(300, **weights, batch_size=16, learning_rate=3e-3, validation_samples=128)
    config = in_houses(settings, features=with_logits, policy="map", model=replace(MAPPING, hidden=32, **QUIET))
    before, after = held_out_losses(config, tmp_path)
    for loss in tasks.replace("gel", "epp lbp elsa").split():
        assert after[loss] < 0.95 * before[loss], (loss, before[loss], after[loss])


@pytest.mark.slow
def test_each_grounding_loss_falls_in_unseen_cities(tmp_path):
    settings = pretraining(80, **NO_TASKS | {"gel": 1}, batch_size=16, learning_rate=3e-3, validation_samples=128)
    config = flight_config(pretrain=settings)
    config = replace(config, split="short_val_seen", episodes=60, max_steps=None)
    before, after = held_out_losses(replace(config, validation=replace(config.validation, episodes=30)), tmp_path)
    assert before.keys() == {"epp", "lbp", "elsa"}
    assert all(after[loss] < 0.95 * before[loss] for loss in before), (before, after)


@pytest.mark.matrix
@pytest.mark.parametrize("policy", ["gela", "map"])
@pytest.mark.parametrize("task", list(NO_TASKS))
def test_micro_batches_add_up_to_one_large_batch(with_logits, task, policy):
    settings = pretraining(1, **NO_TASKS | {task: 1}, batch_size=8, clip_norm=1e9)
    config = in_houses(settings, model=replace(HAMT, **QUIET), features=with_logits, policy=policy)
    splits = open_splits(config, None)
    policy = initial_policy(config, splits, None, resuming=False)
    stage = settings.build(StageSetup(policy, 0, splits["pretrain"], None, None))
    batch = stage.batches(StepContext(0, Collector(8), 0, None))
    gradients = []
    for budget in (1, 10**9):
        Learner(policy, settings, budget).backpropagate(batch, seed=0)
        gradients.append({name: each.grad for name, each in policy.named_parameters() if each.grad is not None})
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert gradients[0]["network.text.words.weight"].any()


@pytest.mark.slow
def test_it_trains_what_navigation_then_freezes(tmp_path):
    config = in_houses(pretraining(8, validate_every=3), imitation=1, model=replace(HAMT, freeze_text=True))
    train(config, tmp_path / "whole")
    pretrained = load_policy(Run(tmp_path / "whole").pretrained).network.text.norm.weight
    assert not torch.equal(pretrained, torch.ones_like(pretrained))
    assert torch.equal(pretrained, weights(tmp_path / "whole")["network.text.norm.weight"])
    curves = EventAccumulator(str(Run(tmp_path / "whole").curves)).Reload()
    assert [event.step for event in curves.Scalars("pretrain_validation/sap_accuracy")] == [3, 6, 8]


@pytest.mark.slow
def test_tasks_are_drawn_by_their_weights(tmp_path):
    train(in_houses(pretraining(120, **NO_TASKS | {"sar": 3, "gel": 1}, grounding=("lbp",), batch_size=1)), tmp_path)
    curves = EventAccumulator(str(Run(tmp_path).curves)).Reload()
    drawn = {tag.rpartition("/")[2]: len(curves.Scalars(tag)) for tag in curves.Tags()["scalars"] if "/loss/" in tag}
    assert drawn == pytest.approx({"sar": 90, "lbp": 30}, abs=12)


def test_mrc_without_logits_is_refused_at_the_start(tmp_path):
    with pytest.raises(InputError, match=r"no logits\. Pass --pretrain\.mrc 0"):
        train(in_houses(pretraining(1, mrc=1)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_pretraining_has_its_own_features_and_reads_files_of_ids(tmp_path, with_logits):
    settings = pretraining(2, mrc=100, features=with_logits, splits=("pretrain/val_seen_gel", "val_seen"))
    policy = load_policy(train(in_houses(settings, imitation=1), tmp_path))
    assert policy.interface.proxy.image_classes == 8
    assert "mrc" in Checkpoint.read(Run(tmp_path).pretrained).notes["validation"]


@pytest.mark.slow
def test_epp_finds_a_phrase_beyond_the_hundredth_token(toy, tmp_path):
    text = "go " * 120 + "towel"
    toy.r2r("train", [toy.path(1, "ABCD", instructions=[text])])
    world = R2R.options(**toy.options).open()
    towel = GelPhrase((len(text) - 5, len(text)), "towel", "object", [(1, (0.4, 0.4, 0.6, 0.6))])
    line = GelWriter(world.vocabulary).line(world.dataset.buildings[0], [0, 1, 2, 3], 12, {"1_0": (text, [towel])})
    toy.write("R2R/annotations/pretrain/train_gel.jsonl", line)
    settings = pretraining(40, **NO_TASKS | {"gel": 1}, grounding=("epp",), max_tokens=128, learning_rate=0.03)
    data = {name: str(value) for name, value in toy.options.items()}
    config = run_config(pretrain=settings, model=HAMT, validation=ValidationConfig("train"), **data)
    before, after = held_out_losses(config, tmp_path)
    assert (before["epp"], after["epp"]) == pytest.approx((np.log(128), 0), abs=0.3)


def test_a_drone_starts_from_the_parts_that_an_indoor_policy_shares(tmp_path):
    indoor = load_policy(train(in_houses(pretraining(2)), tmp_path / "indoor"))
    config = replace(flight_config(imitation=1), init=str(tmp_path / "indoor"))
    train(replace(config, model=replace(config.model, hidden=48)), tmp_path / "air", stop_after=0)
    drone = load_policy(Run(tmp_path / "air").last)
    torch.testing.assert_close(drone.network.layers.state_dict(), indoor.network.layers.state_dict())
    torch.testing.assert_close(drone.pointer.state_dict(), indoor.pointer.state_dict())
    reds = (each.network.text.words.weight[each.interface.vocabulary.ids["red"]] for each in (indoor, drone))
    assert torch.equal(*reds)


@pytest.mark.slow
def test_the_analysis_is_printed_beside_the_scores(gela, tmp_path):
    best = train(run_config(imitation=1), tmp_path)
    command = ["eval", best, "--task", "r2r", "--split", "val_seen", "--analysis"]
    scores = json.loads(gela(*command, "--json")[1])
    assert all(0 < scores[key] < 0.6 for key in ("sap", "ea_e2l", "ea_l2e"))
    assert "ea_e2l" not in evaluate(best, "r2r", "val_seen", analysis=True, labels="none").metrics
    code, _, errors = gela("eval", "random", *command[2:])
    assert (code, "GELA policy" in errors) == (2, True)


@pytest.mark.slow
def test_progress_is_measured_along_the_walk_when_it_is_not_the_reference_path(tmp_path):
    only_sar = pretraining(3, **NO_TASKS | {"sar": 1, "batch_size": 200})
    validation = ValidationConfig("val_unseen", episodes=64, metrics=("gp",))
    train(in_houses(only_sar, task="cvdn", supervision="mixed", validation=validation), tmp_path / "run")
    assert read_notes(Run(tmp_path / "run").pretrained)["validation"]["sar"] < 10
