"""A kept evaluation is used again only while all that decided it is the same."""

import csv
import json
import shutil
import sys
import threading
import types
from dataclasses import replace

import pytest
import torch
from tests.agent.test_words import saved
from tests.city import city_methods, serving
from tests.identity.parts import POLICY, WRAPPER, toy_config
from tests.tiny import POINTING, flight_config

from gela_core import InputError
from gela_envs import WorldWrapper
from gela_training import evaluate, train
from gela_training.data.collector import Collector


@pytest.fixture
def runs(monkeypatch):
    """Gains an entry for each episode that is run, and not read from a journal."""
    ran, collect = [], Collector.collect
    monkeypatch.setattr(
        Collector, "as_they_end", lambda own, job, agent: ran.extend(job.episodes) or collect(own, job, agent)
    )
    return ran


def row(gela, run, *flags):
    code, printed, errors = gela("table", run, "--metrics", "tl", "--format", "csv", *flags or ["--split", "val_seen"])
    assert code == 0, errors
    (found,) = csv.DictReader(printed.splitlines())
    return found


def test_a_table_is_fresh_after_an_edit_to_a_function_wrapper(gela, toy, tmp_path, modules, runs):
    modules(my_wrapper=WRAPPER % 1)
    train(toy_config(toy, wrappers=("my_wrapper:scaled",)), run := tmp_path / "run")
    assert (row(gela, run)["TL"], row(gela, run)["TL"], len(runs)) == ("1.0000", "1.0000", 1)
    modules(my_wrapper=WRAPPER % 2)
    assert row(gela, run)["TL"] == "2.0000"


def test_a_table_is_fresh_after_an_edit_to_a_module_that_the_policy_imports(gela, toy, tmp_path, modules):
    modules(my_policy=POLICY, my_helper="from my_other import ACTION", my_other="ACTION = 1")
    train(toy_config(toy, policy="my_policy:Walker"), run := tmp_path / "run")
    assert row(gela, run)["TL"] == "30.0000"
    modules(my_other="ACTION = 0")
    assert row(gela, run)["TL"] == "0.0000"


@pytest.mark.slow
def test_a_table_is_fresh_and_says_so_after_an_edit_to_a_text_encoder(gela, toy, tmp_path, runs):
    torch.manual_seed(0)
    model = replace(POINTING, text_encoder=saved(tmp_path / "reader")[0])
    train(toy_config(toy, model=model, tokenizer=None), run := tmp_path / "run")
    assert (row(gela, run)["Name"], row(gela, run)["Name"], len(runs)) == ("run", "run", 1)
    saved(tmp_path / "reader")
    assert (row(gela, run)["Name"], len(runs)) == ("run (with other text encoder)", 2)
    assert "text encoder has changed" in gela("train", "r2r-cpu", "--out", run, "--resume")[2]


def test_an_evaluation_is_kept_when_its_run_and_its_data_move(gela, toy, tmp_path, runs):
    before = row(gela, train(toy_config(toy), toy.root / "run").parent)["TL"]
    assert (row(gela, shutil.move(toy.root, tmp_path / "moved") / "run")["TL"], len(runs)) == (before, 1)


class Longer(WorldWrapper):
    def __init__(self, world, more):
        super().__init__(world)
        self.more = more

    def score(self, slots):
        return {"tl": super().score(slots)["tl"] + self.more()}


def test_closures_are_told_apart_by_what_they_hold(tmp_path, runs):
    def length(metres):
        wrappers = [lambda world: Longer(world, lambda: metres)]
        return evaluate("stop", "r2r", "val_seen@1", wrappers=wrappers, journal=tmp_path).metrics["tl"]

    assert ([length(1), length(2), length(1)], len(runs)) == ([1, 2, 1], 2)


def test_an_agent_in_a_notebook_is_told_apart_by_its_code_and_the_globals_that_it_reads(tmp_path, monkeypatch, runs):
    cell = (
        "import numpy as np\nACTION = %d\nclass Mine:\n  def act(self, o, m):\n    return np.eye(14)[[ACTION]] * %d, m"
    )
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    for values in ((0, 1), (0, 1), (1, 1), (1, 2)):
        exec(cell % values, vars(notebook))
        evaluate(notebook.Mine(), "r2r", "val_seen@1", journal=tmp_path)
    assert len(runs) == 3


def showing(city):
    """A server that does not say which scene it shows, as Unreal does not."""
    methods = city_methods(city, rgb_size=16, depth_size=16)
    settings = json.loads(methods["getSettingsString"]())
    settings = {name: value for name, value in settings.items() if not name.startswith("Gela")}
    return serving(methods | {"getSettingsString": lambda: json.dumps(settings)})


def test_an_unfinished_evaluation_goes_on_only_in_a_simulator_that_looks_the_same(tmp_path, runs):
    settings, counts = {"scenes": [201], "rgb_size": 16, "depth_size": 16, "journal": tmp_path}, []
    for city in (201, 201, 202, 201):
        with showing(city) as port:
            evaluate("stop", "aerial", "short_val_unseen", simulator=f"airsim://127.0.0.1:{port}", **settings)
        counts.append(len(runs))
    assert [each / counts[0] for each in counts] == [1, 1, 2, 2]


@pytest.mark.slow
def test_a_table_flies_again_on_a_running_simulator(gela, tmp_path, runs):
    train(replace(flight_config(imitation=1), max_steps=2), run := tmp_path / "run")
    with showing(201) as port:
        for _ in range(2):
            flags = ["--split", "short_val_unseen", "--scenes", 201, "--simulator", f"airsim://127.0.0.1:{port}"]
            episodes = int(row(gela, run, *flags)["Episodes"])
    assert len(runs) == 2 * episodes


def test_an_agent_that_cannot_be_digested_is_refused_a_journal(tmp_path):
    agent = types.SimpleNamespace(act=None, lock=threading.Lock())
    with pytest.raises(InputError, match="__getstate__"):
        evaluate(agent, "r2r", "val_seen@1", journal=tmp_path)


def test_a_run_that_is_named_like_a_baseline_is_scored_as_a_run(gela, toy, tmp_path, monkeypatch, modules):
    modules(my_policy=POLICY, my_helper="ACTION = 1")
    train(toy_config(toy, policy="my_policy:Walker"), tmp_path / "stop")
    monkeypatch.chdir(tmp_path)
    assert float(row(gela, "stop")["TL"]) == evaluate("stop", split="val_seen").metrics["tl"] == 30
    assert evaluate("stop", "r2r", "val_seen@1").metrics["tl"] == 0
