import json
import signal
import subprocess
from dataclasses import replace

import pytest
import torch
from tests.processes import GELA, SOAK, others, running, wait_for
from tests.tiny import run_config

from gela_agent import load_policy
from gela_agent.checkpoint import updates_of
from gela_training import train
from gela_training.config.files import Variant, config_text
from gela_training.evaluation import evaluate as evaluation
from gela_training.runs.run import Run

BASE = run_config(imitation=3, split="train@40")


def sweep_file(folder, base=BASE, seeds=(0, 1), scoring="val_unseen@30", **rates):
    variants = [
        Variant(name, replace(base, imitation=replace(base.imitation, learning_rate=rate)), seeds, {"split": scoring})
        for name, rate in (rates or {"slow": 1e-3, "../fast one": 3e-2}).items()
    ]
    (path := folder / "sweep.toml").write_text(config_text("houses-demo", variants, "toml"))
    return path


def weights(run):
    return load_policy(Run(run).last).state_dict()


@pytest.mark.slow
def test_seeds_are_ordinary_runs_and_more_can_be_added(gela, tmp_path, caplog):
    (path := tmp_path / "one.yaml").write_text(config_text("houses-demo", [Variant("", BASE)], "yaml"))
    command, table = ["train", path, "--out", out := tmp_path / "out", "--jobs", 1], ["--split", "val_seen@12"]
    assert gela(*command, "--seeds", 0, 1, "--stop-after", 2)[:2] == (0, f"{out}\n")
    assert "No run of" in gela("table", out, *table)[2]
    assert gela("train", "houses-demo", "--out", out, "--resume", "--jobs", 1, "--seeds", 1)[0] == 0
    assert gela(*command, "--seeds", 5)[0] == 0
    assert "| out | 2 | 12 |" in gela("table", out, *table)[1]
    assert "1 of 3 seeds have not finished" in caplog.text
    train(replace(BASE, seed=1), tmp_path / "alone")
    torch.testing.assert_close(weights(out / "seed-1"), weights(tmp_path / "alone"), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["", "file://"])
def test_a_sweep_is_scored_once_and_its_variants_are_compared(gela, tmp_path, monkeypatch, uri):
    command = ["train", sweep_file(tmp_path), "--out", out := f"{uri}{tmp_path}/out", "--jobs", 1]
    code, table, _ = gela(*command)
    assert (code, [line.split(" | ")[:3] for line in table.splitlines()[2:]]) == (
        0,
        [["| slow", "2", "30"], ["| ../fast one", "2", "30"]],
    )
    assert {each.name for each in (tmp_path / "out").iterdir()} == {"slow", "fast-one", "sweep.json"}
    assert len(list(tmp_path.glob("out/*/*/evaluations/*"))) == 4
    monkeypatch.setattr(evaluation, "collectors", None)
    assert gela(*command)[1] == gela("table", out)[1] == table
    code, printed, _ = gela("compare", f"{out}/slow", f"{out}/fast-one")
    assert (code, "B is fast-one, over 2 seeds." in printed) == (0, True)
    assert "Name two variants" in gela("compare", out, f"{out}/slow")[2]


@pytest.mark.slow
def test_a_changed_variant_is_not_passed_off_as_trained(gela, tmp_path):
    flags = ["--out", tmp_path / "out", "--jobs", 1]
    assert gela("train", sweep_file(tmp_path, seeds=(0,), a=1e-3), *flags)[0] == 0
    code, _, errors = gela("train", sweep_file(tmp_path, seeds=(0,), a=2e-3), *flags)
    assert (code, "begun with another `imitation`" in errors) == (2, True)
    assert "begun with another" in gela("train", tmp_path / "sweep.toml", *flags, "--seeds", 1)[2]
    assert "has finished `imitation`" in gela("train", tmp_path / "sweep.toml", *flags, "--resume")[2]
    assert gela("train", tmp_path / "sweep.toml", *flags, "--resume", "--imitation.steps", 4)[0] == 0
    assert updates_of(Run(tmp_path / "out/a/seed-0").last) == 4


@pytest.mark.slow
def test_seeds_on_changed_data_are_refused_and_a_single_runs_file_is_read_again(gela, tmp_path, caplog):
    (ids := tmp_path / "ids").write_text("1_0\n1_1\n")
    config = replace(BASE, split="train", options={"episode_ids": ids})
    (path := tmp_path / "one.toml").write_text(config_text("houses-demo", [Variant("", config)], "toml"))
    assert gela("train", path, "--out", tmp_path / "out", "--seeds", 0, "--stop-after", 1)[0] == 0
    assert "holds several runs" in gela("eval", tmp_path / "out", "--split", "val_seen")[2]
    assert gela("table", run := tmp_path / "out/seed-0", "--split", "val_seen@2")[0] == 0
    assert "has not finished training" in caplog.text
    ids.write_text("1_0\n")
    assert "ids) has changed since" in gela("train", path, "--out", tmp_path / "out", "--seeds", 1)[2]
    ids.write_text("1_0\n1_1\n")
    path.write_text(path.read_text().replace("steps = 3\n", "steps = 2\n"))
    assert (gela("train", path, "--out", run, "--resume")[0], updates_of(Run(run).last)) == (0, 2)


def test_a_run_that_diverges_does_not_stop_the_others(gela, tmp_path):
    path = sweep_file(tmp_path, seeds=(0,), wild=1e30, tame=1e-3)
    code, _, errors = gela("train", path, "--out", tmp_path / "out", "--jobs", 1)
    assert (code, "1 of 2 runs failed" in errors, Run(tmp_path / "out/tame/seed-0").finished) == (1, True, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"scoring": "val_unsen"}, "val_unseen"), ({"seeds": (1, 1)}, "repeat"), ({"a b": 1, "A-b": 1}, "share a folder")],
)
def test_a_mistake_is_found_before_anything_is_trained(gela, tmp_path, settings, message):
    code, _, errors = gela("train", sweep_file(tmp_path, **settings), "--out", tmp_path / "out")
    assert (code, message in errors, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.isolated
def test_a_sweep_that_is_killed_twice_gives_the_table_of_an_unbroken_one(gela, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # or --jobs would change the threads, and they the rounding
    torch.set_num_threads(1)
    config = run_config(imitation=60, dagger=4, save_every_s=0, split="train@200")  # outlives a killed driver's Ray
    seeds = (0, 1, 2) if SOAK else (0, 1)
    path, out, whole = sweep_file(tmp_path, config, seeds), tmp_path / "out", tmp_path / "whole"
    command = [*GELA, "train", path, "--out", out, "--jobs"]  # with two, on Ray
    endings = [(1, signal.SIGKILL, "slow/seed-1"), (2, signal.SIGKILL, "fast-one/seed-0")]
    for jobs, ending, run in [*endings, *[(2, signal.SIGINT, "fast-one/seed-2")] * SOAK]:
        with running(*command, jobs) as job:
            wait_for(lambda run=run: job.poll() is not None or Run(out / run).last.exists())
            job.send_signal(ending)
            assert job.wait(120) == (-9 if ending == signal.SIGKILL else 130)
        wait_for(lambda: not others(), 60)
        assert not Run(out / run).finished
    subprocess.run(list(map(str, [*command, 2])), check=True, timeout=600)
    assert gela("train", path, "--out", whole, "--jobs", 1)[0] == 0
    first, second = (gela("table", each, "--format", "csv", "--digits", 12)[1] for each in (out, whole))
    assert (first, first.count(f",{len(seeds)},30,")) == (second, 2)
    logged = [
        [each | {"time": 0} for each in map(json.loads, Run(folder / "slow/seed-1").metrics.read_text().splitlines())]
        for folder in (out, whole)
    ]
    assert logged[0] == logged[1]


@pytest.mark.slow
@pytest.mark.isolated
def test_the_runs_of_a_scripts_background_job_save_when_it_is_terminated(tmp_path):
    """Such a job ignores SIGINT. The runs are caught as they collect, where an update's own handler is not set."""
    config = replace(BASE, imitation=replace(BASE.imitation, steps=10**6, batch_size=64, validate_every=10**6))
    runs = [Run(tmp_path / f"out/one/seed-{seed}") for seed in (0, 1)]
    command = [*GELA, "train", sweep_file(tmp_path, config, one=1e-3), "--out", tmp_path / "out", "--jobs", 2]
    with running(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) as job:
        wait_for(lambda: all(each.metrics.exists() and each.metrics.stat().st_size for each in runs))
        job.terminate()
        assert job.wait(180) == 130
    assert [each.last.exists() for each in runs] == [True, True]
