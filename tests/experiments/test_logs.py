"""What a run records of itself, and what a long command says meanwhile."""

import hashlib
import json
import re
import sys
import time
from dataclasses import replace
from importlib.metadata import version

import pytest
from tests.tiny import run_config

from gela_agent.checkpoint import read_notes
from gela_core import progress
from gela_envs.scoring.scores import format_scores
from gela_training import ImitationConfig, ValidationConfig, train
from gela_training.runs.run import Run


def lines(run):
    return list(map(json.loads, run.metrics.read_text().splitlines()))


def test_a_run_records_its_version_command_and_files(gela, toy, tmp_path):
    words = ["train", "houses-demo", "--data", toy.root, "--features", toy.features, "--tokenizer", "train"]
    assert gela(*words, "--envs", 0, "--stop-after", 0, "--out", tmp_path / "run")[0] == 0
    assert gela("train", "houses-demo", "--resume", "--stop-after", 0, "--out", tmp_path / "run")[0] == 0
    first, second = json.loads(Run(tmp_path / "run").provenance.read_text())["starts"]
    assert first["command"].startswith(f"gela train houses-demo --data '{toy.root}' --features")
    assert ("--resume" in second["command"], first["versions"]["gela-nav"]) == (True, version("gela-nav"))
    read = (toy.annotations, toy.annotations.with_name("R2R_val_seen.json"), toy.graph, toy.features)
    assert first["files"] == {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in read}


def test_the_lines_have_the_curves_figures_once_even_after_a_kill(tmp_path):
    run, config = Run(tmp_path), run_config(imitation=3)
    train(config, tmp_path, stop_after=2)
    run.metrics.write_text(run.metrics.read_text() + '{"step": 3, "group": "imitation"}\n{"step": 4, "gro')
    train(config, tmp_path, resume=True)
    *updates, validation = lines(run)
    assert (validation["group"], validation["sr"]) == ("validation", read_notes(run.best)["validation"]["sr"])
    steps, losses = zip(*run.read_curves()["imitation/loss/imitation"], strict=True)
    assert tuple(each["step"] for each in updates) == steps == (1, 2, 3)
    assert [each["loss/imitation"] for each in updates] == pytest.approx(losses)


def test_the_checkpoint_with_the_least_error_is_kept_and_an_unknown_metric_is_not_a_rate(tmp_path):
    imitation = ImitationConfig(steps=6, batch_size=4, validate_every=1, learning_rate=0.03)
    best = train(
        replace(run_config(1), imitation=imitation, validation=ValidationConfig(episodes=8, metrics=("ne",))), tmp_path
    )
    errors = [each["ne"] for each in lines(Run(tmp_path)) if each["group"] == "validation"]
    assert read_notes(best)["validation"]["ne"] == min(errors) < max(errors)
    assert format_scores({"sr": 0.5, "bumps": 0.5}) == {"SR": "50.00", "BUMPS": "0.50"}


def test_piped_training_keeps_saying_its_loss_and_the_time_left(gela, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0.01)
    code, out, errors = gela("train", "houses-demo", "--envs", 0, "--stop-after", 6, "--out", tmp_path)
    assert (code, out) == (0, f"{Run(tmp_path).last}\n")
    assert "gela train: still working after 0:0" in errors
    assert re.search(r"(?m)^imitation  [1-6]/1,500  loss \d+\.\d{3}  [\d:]+ gone  [\d:]+ left$", errors)


def test_collecting_a_round_says_how_far_it_has_come(gela, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0.002)
    stored = ["--imitation.from-store", "--dagger.teacher-episodes", 400, "--envs", 0, "--stop-after", 1]
    assert re.search(r"collecting round 0  \d+/400 ", gela("train", "houses-demo", *stored, "--out", tmp_path)[2])


def test_a_terminal_shows_only_the_innermost_bar(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with progress.progress_bar("imitation", 2) as outer:
        with progress.progress_bar("collecting round 0", 2) as inner:
            assert (outer.display.live.is_started, inner.display.live.is_started) == (False, True)
        assert outer.display.live.is_started


def test_a_slow_first_step_is_not_in_the_time_left(monkeypatch):
    monkeypatch.setattr(progress.Bar, "elapsed_s", 600)
    (bar := progress.Bar("imitation", 102, 0)).update(1)
    monkeypatch.setattr(progress.Bar, "elapsed_s", 601)
    bar.update(2)
    assert bar.state == "2/102  10:01 gone  1:40 left"


def test_a_narrow_terminal_has_the_loss_and_the_time_left_in_its_bar_and_no_lines(capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0.01)
    with progress.progress_bar("starting", 200_000, 100_000) as bar:
        time.sleep(0.1)
        bar.update(100_001, "imitation", "loss 12.345")
    errors = capsys.readouterr().err
    assert re.search(r"imitation .*━.* 100,001/200,000  loss 12\.345  0:0\d gone  \d+:\d\d:\d\d left", errors)
    assert "starting  100,000" not in errors


def test_without_the_extra_wandb_is_refused_before_the_run_is_made(gela, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, errors = gela("train", "houses-demo", "--wandb", "vln", "--out", tmp_path / "run")
    assert (code, "`wandb` extra" in errors, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.isolated
def test_wandb_gets_the_config_and_the_figures_under_one_id(tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    run, config = Run(tmp_path / "run"), run_config(imitation=3, wandb="vln-project")
    train(config, run.folder, stop_after=2)
    train(config, run.folder, resume=True)
    logs = sorted(run.folder.glob("wandb/offline-run-*/*.wandb"))
    held = b"".join(path.read_bytes() for path in logs)
    assert len({path.name for path in logs}) == 1
    assert all(word in held for word in (b"vln-project", b"micro_batch_tokens", b"validation/sr"))
    assert all(repr(each["loss/imitation"]).encode() in held for each in lines(run)[:3])
