"""A project that has moved as a whole works as before, through every way in."""

import json
import shutil
from dataclasses import replace

import h5py
import pytest
from tests.agent.test_words import saved
from tests.identity.parts import other_features, toy_config
from tests.tiny import SMALL

from gela_agent import load_policy
from gela_envs.indoor.data.feature_files import write_features
from gela_training import evaluate, make_env, train


def test_a_moved_run_does_not_read_what_has_taken_its_datas_place(toy, tmp_path):
    train(toy_config(toy), toy.root / "run")
    moved = shutil.copytree(toy.root, tmp_path / "moved")
    before = list(evaluate(toy.root / "run", split="val_seen").world.episode_ids)
    toy.r2r("val_seen", [toy.path(77, "AB")])
    assert list(evaluate(moved / "run", split="val_seen").world.episode_ids) == before


@pytest.mark.slow
def test_a_text_encoder_is_found_by_the_run_that_inherited_it(gela, toy, tmp_path):
    config = toy_config(toy, tokenizer=None)
    first = train(replace(config, model=replace(SMALL, text_encoder=saved(toy.root / "reader")[0])), toy.root / "first")
    train(replace(config, init=str(first)), toy.root / "second", stop_after=1)
    root = shutil.move(toy.root, tmp_path / "moved")
    assert gela("train", "r2r-cpu", "--out", root / "second", "--resume")[0] == 0
    root = shutil.move(root, tmp_path / "moved again")
    for run in (root / "first", root / "second"):
        assert make_env(load_policy(run), split="val_seen").reset()[1]["episode_id"]
    (root / "reader").rename(renamed := tmp_path / "renamed")
    assert gela("train", "r2r-cpu", "--out", root / "second", "--resume", "--model.text-encoder", renamed)[0] == 0
    assert evaluate(root / "second", split="val_seen").other_inputs == ()


def test_a_moved_sweep_finds_the_episodes_that_it_is_scored_on(gela, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "ids.txt").write_text("\n".join(evaluate("stop", "r2r", "val_seen@3").world.episode_ids))
    (project / "sweep.toml").write_text(
        'preset = "houses-demo"\nenvs = 0\nimitation.steps = 1\ndagger.steps = 0\nvalidation.episodes = 2\n'
        f'seeds = [0]\nevaluate = {{ split = "val_seen", episode_ids = {json.dumps(str(project / "ids.txt"))} }}'
    )
    assert gela("train", project / "sweep.toml", "--out", project / "out")[0] == 0
    assert gela("table", shutil.move(project, tmp_path / "moved") / "out")[0] == 0


def test_a_checkpoint_of_an_earlier_stage_is_scored_on_that_stages_features(toy, tmp_path):
    config, own = toy_config(toy, dagger=2), other_features(toy, tmp_path / "own.h5")
    train(replace(config, imitation=replace(config.imitation, features=str(own))), tmp_path / "run", stop_after=2)
    assert evaluate(tmp_path / "run", split="val_seen").world.features.paths == [own]


def test_features_that_are_made_again_keep_the_bytes_that_runs_know_them_by(toy, tmp_path):
    with h5py.File(path := other_features(toy, tmp_path / "views.h5"), "a") as file:
        file.attrs["note"] = "of another program"
    before = path.read_bytes()
    assert other_features(toy, path).read_bytes() == before
    write_features(path, (("line", name, values) for name, values in toy.values.items()))
    assert path.read_bytes() != before
