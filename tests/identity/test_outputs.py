"""No command writes over an input, or over a run's own file."""

import shutil

import pytest
from tests.identity.parts import toy_config
from tests.toy import Toy

from gela_core import InputError
from gela_training import evaluate, train
from gela_training.runs.mirror import RunMirror
from gela_training.runs.run import Run

EVAL = ["eval", "run", "--split", "val_seen"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("toy"))
    best = train(toy_config(toy, dagger=1), toy.root / "run")
    (toy.root / "ids.txt").write_text("2_0")
    (toy.root / "link").symlink_to(toy.root / "run")
    for name in ("bare.safetensors", "model.onnx", "page.html"):
        shutil.copy(best, toy.root / name)
    return toy.root


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *([*EVAL, "--out", f"run/{name}"] for name in ("best.safetensors", "config.json", "spoken.json")),
        *([*EVAL, "--out", name] for name in ("link/trajectories/000.json", "run/trajectories/009.json")),
        *([*EVAL, "--out", name] for name in ("features.hdf5", "vocab.txt", "R2R/annotations/R2R_train.json")),
        [*EVAL, "--episode-ids", "ids.txt", "--out", "ids.txt"],
        [*EVAL, "--video", "bare.safetensors"],
        [*EVAL, "--video", "new", "--out", "new"],
        ["report", "run", "--split", "val_seen", "--out", "page.html"],
        ["export", "run", "--out", "model.onnx"],
        ["features", "captions", "R2R/annotations", "--out", "R2R/annotations/R2R_train.json"],
        ["features", "images", "R2R", "--out", "run/last.safetensors"],
        ["data", "stats", "--task", "r2r", "--data", ".", "--sunburst", "R2R/annotations/R2R_train.json"],
    ],
    ids=" ".join,
)
def test_an_output_replaces_nothing_of_another_kind(gela, root, monkeypatch, command):
    monkeypatch.chdir(root)
    before = contents(root)
    code, _, errors = gela(*command)
    assert (code, "another name" in errors, contents(root)) == (2, True, before)


def test_python_writes_over_no_checkpoint_either(root):
    result = evaluate(root / "run", split="val_seen")
    for write in (result.write, result.film):
        with pytest.raises(InputError, match="would be lost"):
            write(root / "bare.safetensors")


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["r2r", "rxr", "cvdn", "reverie", "aerial"])
def test_an_output_replaces_an_earlier_one_even_in_a_runs_folder(gela, root, task):
    split = "short_val_unseen@2" if task == "aerial" else "val_seen@2"
    command = ["eval", "stop", "--task", task, "--split", split, "--out", out := root / "run" / f"{task}.json"]
    out.touch()
    assert gela(*command)[0] == gela(*command)[0] == 0


def test_a_run_whose_upload_failed_outlives_the_cache(toy, tmp_path, monkeypatch):
    def down(mirror, source, name, atomic):
        if name.endswith(".safetensors"):
            raise OSError("no route")
        upload(mirror, source, name, atomic)

    monkeypatch.setenv("GELA_CACHE", str(tmp_path / "cache"))
    uri, config, upload = f"file://{tmp_path}/bucket/run", toy_config(toy), RunMirror.upload
    with monkeypatch.context() as patch:
        patch.setattr(RunMirror, "upload", down)
        with pytest.raises(OSError, match="The run is in"):
            train(config, uri)
    shutil.rmtree(tmp_path / "cache")
    train(config, uri, resume=True, stop_after=0)
    assert Run(tmp_path / "bucket/run").finished


def test_a_run_that_an_earlier_release_left_in_the_cache_is_taken_out_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GELA_CACHE", str(tmp_path / "cache"))
    uri = f"file://{tmp_path}/bucket/run"
    (stranded := tmp_path / "cache" / Run(uri).folder.name).mkdir(parents=True)
    (stranded / "last.safetensors").write_text("a week's work")
    assert (Run(uri).last.read_text(), stranded.exists()) == ("a week's work", False)


def test_a_run_stops_before_it_overwrites_another_machines_at_the_same_uri(toy, tmp_path, monkeypatch):
    def publish_after_the_other_machine(run):
        with monkeypatch.context() as patch:
            patch.setattr(Run, "publish", publish)
            patch.setenv("XDG_DATA_HOME", str(tmp_path / "other machine"))
            if not Run(uri).finished:
                train(toy_config(toy, imitation=3), uri, resume=True)
        publish(run)

    uri, publish = f"file://{tmp_path}/bucket/run", Run.publish
    monkeypatch.setattr(Run, "publish", publish_after_the_other_machine)
    with pytest.raises(InputError, match="Another process has begun"):
        train(toy_config(toy), uri)
    assert [Run(each).progress()[0] for each in (uri, Run(uri).folder)] == [{"imitation": 3}, {"imitation": 2}]
