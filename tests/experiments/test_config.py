"""A config has one list of stages and one set of options, and every spelling is a view on those."""

import pickle
from dataclasses import fields, replace
from pathlib import Path
from typing import ClassVar

import pytest
import torch
from tests.tiny import flight_config, run_config

from gela_envs import InputError
from gela_envs.indoor.tasks.r2r import R2R
from gela_training import DaggerConfig, ImitationConfig, PretrainConfig, RlConfig, SpokenConfig, TrainConfig, preset
from gela_training.config.files import Variant, config_text, read_config_file
from gela_training.config.record import VERSION, from_record, to_record
from gela_training.engine.replica import Replica
from gela_training.engine.run_splits import open_splits

BASE = replace(preset("r2r-cpu"), data=Path("/data"))


def test_a_stage_or_an_option_is_held_once():
    assert not {each.name for each in fields(TrainConfig)} & {"imitation", "dagger", "data", "split", "flight"}
    assert (BASE.stages, BASE.options) == ((BASE.imitation, BASE.dagger), {"tokenizer": "train", "data": "/data"})
    assert (BASE.rl, BASE.max_steps, BASE.simulator) == (RlConfig(), 15, None)
    assert pickle.loads(pickle.dumps(BASE)) == from_record(to_record(BASE), VERSION) == replace(BASE) == BASE
    assert not hasattr(BASE, "imitaton")


def test_replace_neither_loses_a_value_nor_brings_one_back():
    own = ImitationConfig(steps=5)
    assert replace(BASE, imitation=own).stages == (own, BASE.dagger)
    assert replace(replace(BASE, stages=(own,)), seed=1).stages == (own,)
    assert replace(BASE, stages=("dagger", "imitation"), imitation=own).stages == (BASE.dagger, own)
    assert replace(replace(BASE, data=None), seed=1).options == {"tokenizer": "train"}
    assert replace(BASE, options={"reward": "hamt"}).options == {**BASE.options, "reward": "hamt"}
    assert (replace(BASE, task="cvdn").data, replace(BASE, task="cvdn").max_steps) == ("/data", 30)


@pytest.mark.parametrize("stages", [("dagger",), (ImitationConfig(steps=1),)])
def test_steps_that_the_list_would_not_make_are_refused(stages):
    with pytest.raises(InputError, match="`imitation` is given 5 steps"):
        replace(BASE, stages=stages, imitation=ImitationConfig(steps=5))


def test_a_drone_gets_the_labels_of_a_listed_pretraining(tmp_path):
    stages = (PretrainConfig(steps=1, labels=str(tmp_path)), ImitationConfig(steps=1))
    splits = open_splits(replace(flight_config(imitation=1), stages=stages), None)
    assert splits["imitation"].training[0].world.options.phrase_labels == str(tmp_path)


def test_a_listed_dagger_sizes_the_store_even_with_no_steps(tmp_path):
    stages = (ImitationConfig(steps=1, from_store=True), DaggerConfig(store_limit_gb=1e-9))
    config = replace(flight_config(imitation=1), stages=stages)
    with pytest.raises(InputError, match=r"store.limit.gb"):
        Replica(config, tmp_path / "last", tmp_path / "store", torch.device("cpu"))


def test_a_stored_config_with_slots_keeps_its_stages_names_and_what_it_read_from_unlisted_ones():
    stored = {
        "task": "aerial",
        "split": "short_train",
        "max_steps": None,
        "flight": {"gpus": [1]},
        "options": {"start_push_m": 2},
        "lanes": 2,
        "stages": ["imitation", {"stage": "imitation", "settings": {"steps": 3, "from_store": True}}],
        "pretrain": {"steps": 9, "labels": "/labels"},
        "dagger": {"steps": 9, "teacher_episodes": 7},
        "rl": {"steps": 9},
    }
    config = from_record(stored, 3)
    assert config.active_stages == {"imitation_2": ImitationConfig(steps=3, from_store=True)}
    assert config.options == {"split": "short_train", "gpus": (1,), "start_push_m": 2}
    assert (config.phrase_labels, config.store_settings.teacher_episodes, config.replay_threads) == ("/labels", 7, 2)


def test_the_store_is_sized_by_dagger_if_no_stage_of_its_kind_has_steps():
    stored = {"stages": ["imitation", "spoken"], "imitation": {"steps": 1}, "dagger": {"teacher_episodes": 7}}
    assert from_record(stored, 3).store_settings.teacher_episodes == 7
    assert replace(from_record(stored, 3), spoken=SpokenConfig(steps=1)).store_settings.teacher_episodes is None


def unchanged(world):
    return world


class WithDefaults(type(R2R)):
    defaults: ClassVar = {"split": "val_seen", "wrappers": (unchanged,)}


def test_a_task_may_have_a_split_and_wrappers_by_default(tmp_path):
    config = run_config(imitation=1, task=WithDefaults)
    assert Replica(config, tmp_path / "last", None, torch.device("cpu")).inputs.digests
    path = tmp_path / "config.toml"
    path.write_text(config_text("r2r-cpu", [Variant("", config)], "toml"))
    printed = read_config_file(path, config)[1][0].config
    assert printed.wrappers == config.wrappers == (f"{__name__}:unchanged",)
    path.write_text('preset = "r2r-cpu"\nsplit = "val_seen"')
    assert (config.split, read_config_file(path, config)[1][0].config.split) == ("train", "val_seen")
