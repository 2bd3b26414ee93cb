"""A run or a sweep goes on only from the data and the code that it began with, wherever those are now."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from tests.agent.test_words import saved
from tests.identity.parts import POLICY, WRAPPER, other_features, toy_config

from gela_agent.checkpoint import Checkpoint
from gela_training import train
from gela_training.data.collector import Collector
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run


def resume(gela, run, *flags):
    code, _, errors = gela("train", "r2r-cpu", "--out", run, "--resume", *flags)
    return code, errors


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("changed", ["features", "training episodes", "file line_connectivity.json"])
def test_a_run_does_not_resume_on_other_content(gela, toy, tmp_path, changed, in_place):
    train(toy_config(toy), run := tmp_path / "run", stop_after=1)
    root = toy.root if in_place else shutil.copytree(toy.root, tmp_path / "copy")
    if changed == "features":
        other_features(toy, root / toy.features.name)
    else:
        path = root / (toy.annotations if changed == "training episodes" else toy.graph).relative_to(toy.root)
        path.write_text(path.read_text().replace("go right", "go left").replace("1, 0, 0, 6", "1, 0, 0, 7"))
    flags = ["--data", root, "--features", root / toy.features.name]
    code, errors = resume(gela, run, *flags)
    assert (code, f"{changed} ({root}" in errors, Run(run).finished) == (2, True, False)
    assert resume(gela, run, *flags, "--other-inputs")[0] == (2 if changed == "features" else 0)


@pytest.mark.parametrize("together", [True, False])
def test_a_run_that_has_moved_with_its_files_ends_as_an_unbroken_one(gela, toy, tmp_path, together):
    whole = train(config := toy_config(toy, dagger=2), tmp_path / "whole").with_name("last.safetensors")
    train(config, toy.root / "runs/a", stop_after=3)
    root = shutil.move(toy.root, tmp_path / "else where")
    run, flags = root / "runs/a", []
    if not together:
        run = shutil.move(run, tmp_path / "a")
        flags = ["--data", root, "--features", (root / toy.features.name).rename(tmp_path / "renamed.h5")]
    assert resume(gela, run, *flags)[0] == gela("eval", run, "--split", "val_seen")[0] == 0
    torch.testing.assert_close(Checkpoint.read(Run(run).last).weights, Checkpoint.read(whole).weights, rtol=0, atol=0)


@pytest.mark.parametrize("helper", ["my_helper", "my_features"])  # a module is no feature file, whatever its name
def test_a_run_resumes_after_an_edit_to_its_code_only_on_purpose(gela, toy, tmp_path, modules, helper):
    modules(my_policy=POLICY.replace("my_helper", helper), **{helper: "ACTION = 1"})
    train(toy_config(toy, policy="my_policy:Walker", imitation=3), run := tmp_path / "run", stop_after=1)
    modules(**{helper: "ACTION = 0"})
    code, errors = resume(gela, run)
    assert (code, f"module {helper}" in errors) == (2, True)
    assert resume(gela, run, "--other-inputs", "--stop-after", 2)[0] == resume(gela, run)[0] == 0


def test_a_change_to_a_file_with_a_colon_in_its_name_is_noticed(gela, toy, tmp_path, modules):
    modules(my_wrapper="def reading(world, notes):\n    return world")
    notes = tmp_path / "trial: one.txt"
    notes.write_text("1")
    train(toy_config(toy, wrappers=f'my_wrapper:reading{{"notes": "{notes}"}}'), tmp_path / "run", stop_after=1)
    notes.write_text("2")
    code, errors = resume(gela, tmp_path / "run")
    assert (code, f"file {notes.name}" in errors) == (2, True)


def test_the_loss_of_a_stage_that_has_not_begun_may_be_mended(gela, toy, tmp_path, modules):
    loss = "from gela_training import Imitate\nLOSS = Imitate(%d)"
    modules(my_loss=loss % 1)
    config = toy_config(toy, dagger=1)
    train(replace(config, dagger=replace(config.dagger, objectives="my_loss:LOSS")), tmp_path / "run", stop_after=1)
    modules(my_loss=loss % 2)
    assert resume(gela, tmp_path / "run")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("source", "module"), [("mine.py", "mine"), ("-", "__main__")], ids=["script", "notebook"])
def test_a_script_may_be_edited_to_resume_but_its_parts_may_not(tmp_path, request, source, module):
    start = "from tests.tiny import run_config\nfrom gela_training import train\n"
    call = "resume, world = %s, %d\ntrain(run_config(imitation=3, wrappers=[scaled]), 'run', resume, stop_after=world)"
    script = start + WRAPPER + call  # its `world` is not the wrapper's

    def errors(*values):
        text = f"import sys\nsys.path.append({str(request.config.rootpath)!r})\n" + script % values
        (tmp_path / "mine.py").write_text(text)
        command = [sys.executable, source]
        done = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        return done.stderr if done.returncode else ""

    assert errors(1, False, 1) == errors(1, True, 2) == ""
    assert f"module {module} has changed" in errors(2, True, 3)


def test_a_sweep_of_an_earlier_release_takes_no_seed_from_other_first_weights(gela, toy, tmp_path):
    first = train(toy_config(toy), tmp_path / "first")
    command = ["train", "houses-demo", "--data", toy.root, "--features", toy.features, "--out", tmp_path / "sweep"]
    command += ["--imitation.steps", 1, "--dagger.steps", 0, "--envs", 0, "--jobs", 1]
    assert gela(*command, "--init", first, "--seeds", 0)[0] == 0
    (tmp_path / "sweep/seed-0/provenance.json").write_text('{"version": 1, "starts": []}')
    assert "first weights" in gela(*command, "--init", Run(first.parent).last, "--seeds", 1)[2]
    assert gela(*command, "--init", shutil.copy(first, tmp_path / "copy.safetensors"), "--seeds", 1)[0] == 0


@pytest.mark.parametrize("edited", ["module my_helper", "first weights"])
def test_a_sweep_takes_no_seed_of_another_model(gela, toy, tmp_path, modules, edited):
    modules(my_policy=POLICY, my_helper="ACTION = 1")
    first = train(toy_config(toy, policy="my_policy:Walker"), tmp_path / "first")
    command = ["train", "houses-demo", "--policy", "my_policy:Walker", "--init", first, "--out", tmp_path / "sweep"]
    command += ["--data", toy.root, "--features", toy.features, "--imitation.steps", 1, "--dagger.steps", 0]
    command += ["--envs", 0, "--jobs", 1, "--seeds"]
    assert gela(*command, 0)[0] == gela(*command, 1)[0] == 0
    if edited == "first weights":
        shutil.copy(first.with_name("last.safetensors"), first)
    else:
        modules(my_helper="ACTION = 0")
    for flags in ([], ["--resume"]):
        code, _, errors = gela(*command, 2, *flags)
        assert (code, edited in errors, (tmp_path / "sweep/seed-2").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["tokenizer", "text encoder"])
def test_a_sweep_takes_no_seed_that_would_begin_with_other_words(gela, toy, tmp_path, edited):
    reader = saved(tmp_path / "reader")[0]
    command = ["train", "houses-demo", "--data", toy.root, "--features", toy.features, "--out", tmp_path / "sweep"]
    command += ["--imitation.steps", 1, "--dagger.steps", 0, "--envs", 0, "--jobs", 1]
    tuned = ["--model.text-encoder", reader, "--model.text-encoder-rate", 0.1]
    command += ["--tokenizer", toy.vocabulary] if edited == "tokenizer" else tuned
    assert gela(*command, "--seeds", 0)[0] == gela(*command, "--seeds", 1)[0] == 0
    toy.vocabulary.write_text(toy.vocabulary.read_text().replace("right", "wrong"))
    saved(tmp_path / "reader")
    code, _, errors = gela(*command, "--seeds", 2)
    assert (code, f"{edited} has changed" in errors) == (2, True)


def test_a_lenders_episodes_are_collected_again_after_its_wrapper_is_edited(toy, tmp_path, modules, monkeypatch):
    def first_distance(name, **settings):
        taught.clear()
        train(replace(config, dagger=replace(config.dagger, **settings)), tmp_path / name)
        return TrajectoryStore(Run(tmp_path / name).store)[0].observations["candidate_distance"].max(), len(taught)

    taught, collect = [], Collector.collect
    monkeypatch.setattr(
        Collector, "collect", lambda own, job, agent: taught.extend([1] * (agent is None)) or collect(own, job, agent)
    )
    modules(my_wrapper=WRAPPER % 1)
    config, lender = toy_config(toy, imitation=0, dagger=1, wrappers=("my_wrapper:scaled",)), str(tmp_path / "lender")
    assert (first_distance("lender"), first_distance("same", teacher_run=lender)) == ((2, 1), (2, 0))
    modules(my_wrapper=WRAPPER % 3)
    assert first_distance("edited", teacher_run=lender) == (6, 1)
