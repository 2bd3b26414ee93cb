"""Runs that are stored at a URI."""

import pytest
import torch
from tests.tiny import run_config

from gela_agent.checkpoint import Checkpoint
from gela_sim_bridge import InputError
from gela_training import evaluate, train
from gela_training.runs.mirror import RunMirror
from gela_training.runs.run import Run

CONFIG = run_config(imitation=2, dagger=4)


def weights(folder):
    return Checkpoint.read(Run(folder).last).weights


@pytest.mark.slow
def test_a_run_at_a_uri_resumes_elsewhere_as_a_local_one_goes_on(tmp_path):
    uri = f"file://{tmp_path}/a bucket/run"
    assert train(CONFIG, uri, stop_after=3) == uri
    assert not Run(uri).folder.exists()  # so the next call has only the URI, as another machine would
    with pytest.raises(InputError, match="already exists"):
        train(CONFIG, uri)
    train(CONFIG, uri, resume=True)
    local = train(CONFIG, tmp_path / "local")
    torch.testing.assert_close(weights(tmp_path / "a bucket/run"), weights(tmp_path / "local"), rtol=0, atol=0)
    assert evaluate(uri, "cvdn", max_steps=3).metrics == evaluate(local, "cvdn", max_steps=3).metrics


@pytest.mark.slow
def test_work_outlives_a_store_that_is_down(tmp_path, monkeypatch):
    def down(*_, **__):
        raise OSError("no route")

    uri = f"file://{tmp_path}/run"
    train(CONFIG, uri, stop_after=1)
    with monkeypatch.context() as patch:
        patch.setattr(
            RunMirror, "upload", lambda self, source, name, atomic: name in ("config.json", "provenance.json") or down()
        )
        with pytest.raises(OSError, match="The run is in"):
            train(CONFIG, uri, resume=True, stop_after=5)
    assert Checkpoint.read(tmp_path / "run/last.safetensors").notes["steps"] == {"imitation": 1}
    train(CONFIG, uri, resume=True, stop_after=0)
    assert Checkpoint.read(tmp_path / "run/last.safetensors").notes["steps"] == {"imitation": 2, "dagger": 3}


def test_a_bad_uri_is_named(gela, tmp_path):
    for flags, cause in (
        (["--out", "ftp://a/b"], "Cannot open"),
        (["--out", f"file://{tmp_path}", "--resume"], "no run"),
    ):
        code, _, errors = gela("train", "houses-demo", *flags)
        assert (code, cause in errors) == (2, True)
