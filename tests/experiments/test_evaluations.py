"""What an evaluation remembers: a run's world, and the episodes that it has finished."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import msgpack
import numpy as np
import pytest
import torch
from tests.processes import GELA, others, running, wait_for
from tests.tiny import HAMT, run_config, world_and_policy

from gela_agent import load_policy
from gela_core import InputError, SimulatorFault
from gela_envs import WorldWrapper
from gela_envs.indoor.houses import built_in_root
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_training import ValidationConfig, evaluate, train
from gela_training.evaluation.journal import Journal

HERE = "tests.experiments.test_evaluations"


class Noted(WorldWrapper):
    """Writes down each episode that begins, and hangs before the one that HANG_AT counts, in each process."""

    begun = 0

    def start(self, slots, episodes, seeds):
        self.begun += 1
        if self.begun == int(os.environ.get("HANG_AT", 0)):
            Path(f"{os.environ['BEGUN']}.{os.getpid()}.hangs").touch()
            time.sleep(300)
        with Path(os.environ["BEGUN"]).open("a") as file:
            print(self.episode_ids[episodes[0]], file=file)
        super().start(slots, episodes, seeds)


class Dying(WorldWrapper):
    """Ends the first process that comes to its thirtieth episode."""

    def start(self, slots, episodes, seeds):
        if episodes[0] == 30 and not (mark := Path(os.environ["DIED"])).exists():
            mark.touch()
            os._exit(1)
        super().start(slots, episodes, seeds)


class Hesitant:
    """Its best action is the first move, but only just."""

    def act(self, observation, memories):
        logits = np.where(observation["action_mask"], 0.0, -np.inf)
        logits[:, 1] = 0.1
        return logits, memories


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = run_config(imitation=2, task="cvdn", supervision="planner", max_steps=4, features="none")
    return train(config, tmp_path_factory.mktemp("run")).parent


def test_any_agent_takes_its_best_action_unless_it_is_to_sample(gela, run):
    def taken(agent, **settings):
        return {
            action for each in evaluate(agent, "r2r", "val_seen@20", **settings).trajectories for action in each.actions
        }

    assert taken(Hesitant()) == {1}
    assert taken(Hesitant(), sample=True) > {0, 1} < taken("random")
    command = ["eval", run, "--split", "val_seen@20", "--json", "--seed"]
    assert gela(*command, 0) == gela(*command, 1) != gela(*command, 1, "--sample")


def test_a_run_is_scored_in_its_own_world_unless_a_flag_is_given(gela, run):
    split, own = ["--split", "val_seen@20", "--json", "--sample"], ["--task", "cvdn"]
    remembered = gela("eval", run, *split)
    assert remembered[0] == 0
    assert remembered == gela("eval", run / "last.safetensors", *split) == gela("eval", run, *split, *own)
    assert (
        remembered != gela("eval", run, *split, "--max-steps", 30) == gela("eval", run, *split, *own, "--max-steps", 30)
    )
    assert evaluate(run, split="val_seen@2").world.options.supervision == "planner"
    assert "give --task" in gela("eval", "random", *split)[2]


def test_a_comparison_lends_a_file_the_runs_world_and_refuses_other_rules(gela, run, tmp_path):
    gela("eval", run, "--split", "val_seen@20", "--out", own := tmp_path / "own.json")
    found = json.loads(gela("compare", own, run, "--split", "val_seen@20", "--json")[1])
    assert found["spl"] == found["ne"] == {"difference": 0, "low": 0, "high": 0, "p": 1}
    bare = shutil.copy(run / "best.safetensors", tmp_path / "bare.safetensors")
    assert f"{run.name} is scored with max_steps=4, but bare" in gela("compare", run, bare, "--split", "val_seen@20")[2]


def test_a_flag_at_its_default_overrides_the_runs_own_in_a_table(gela, run):
    command = ["table", run, "--split", "val_seen@20", "--metrics", "tl", "--task", "cvdn"]
    assert gela(*command)[1] == gela(*command, "--max-steps", 4)[1] != gela(*command, "--max-steps", 30)[1]


def test_a_journal_tells_own_agents_apart_by_what_they_hold(tmp_path):
    for held in ("a", "b", "a", torch.ones(2), torch.ones(2), torch.zeros(2)):
        (agent := Hesitant()).held = held
        evaluate(agent, "r2r", "val_seen@1", journal=tmp_path)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_journals_analysis_is_made_again_when_the_labels_change(tmp_path):
    lines = (built_in_root() / "R2R/annotations/pretrain/val_unseen_gel.jsonl").read_text().splitlines()
    policy, found = world_and_policy(HAMT)[1], []
    ids = [name for line in lines[:2] for name in json.loads(line)["instr_ids"]]
    for kept in (2, 1):
        (tmp_path / "val_unseen_gel.jsonl").write_text("\n".join(lines[:kept]))
        settings = {"episode_ids": ids, "analysis": True, "labels": str(tmp_path), "journal": tmp_path / "kept"}
        found.append(evaluate(policy, "r2r", **settings).metrics["ea_e2l"])
    assert found[0] != found[1]


def test_a_run_remembers_its_data_and_features_and_reads_them_as_they_are_now(gela, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(toy.root)
    settings = {"data": ".", "features": toy.features.name, "tokenizer": "vocab.txt", "validation": ValidationConfig()}
    train(run_config(imitation=1, **settings), tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    assert json.loads(gela("eval", "run", "--split", "val_seen", "--json")[1])["episodes"] == 1
    toy.r2r("val_seen", [toy.path(2, "DCBE"), toy.path(3, "AB")])
    assert json.loads(gela("eval", "run", "--split", "val_seen", "--json")[1])["episodes"] == 2


def test_a_journal_serves_only_the_same_agent_and_settings(run, tmp_path):
    policy, settings = load_policy(run / "best.safetensors"), {"split": "val_seen@3", "journal": tmp_path}
    for more in ({}, {"agents": 2}, {"seed": 1}, {"sample": True}, {"max_steps": 3}, {"shuffle_instructions": True}):
        evaluate(policy, "cvdn", **settings, **more)
    next(policy.parameters()).data.view(-1)[0] += 1e-3
    evaluate(policy, "cvdn", **settings)
    assert len(list(tmp_path.iterdir())) == 6


def test_a_journal_that_is_cut_anywhere_loses_only_its_last_episode(tmp_path):
    walks = evaluate("random", "r2r", "val_seen@3", journal=tmp_path, max_steps=2).trajectories
    whole, kept = (path := next(tmp_path.iterdir())).read_bytes(), []
    for size in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:size])
        kept.append(len((journal := Journal(path)).episodes))
        list(journal.saving(each for each in walks if each.episode_id not in journal.episodes))
        assert {each.to_bytes() for each in Journal(path).episodes.values()} == {each.to_bytes() for each in walks}
    assert (kept, kept[-1]) == (sorted(kept), 2)


def test_a_later_releases_journal_is_refused(tmp_path):
    path = tmp_path / "later.journal"
    path.write_bytes(msgpack.packb({"version": 2}) + msgpack.packb(b"in another layout"))
    with pytest.raises(InputError, match="format version 2"):
        Journal(path)


def test_a_flag_is_refused_where_it_would_do_nothing(gela, tmp_path, capsys):
    code, _, errors = gela("score", tmp_path / "walks.json", "--task", "r2r", "--split", "test", "--success", "stop")
    assert (code, "--success is for another task" in errors) == (2, True)
    for agent, flag in {"random": "--retries", "chat:any": "--envs"}.items():
        endpoint = ["--endpoint", "http://127.0.0.1:9/v1"] if agent == "chat:any" else []
        with pytest.raises(SystemExit):
            gela("eval", agent, "--task", "r2r", "--split", "val_seen@1", *endpoint, flag, 1)
        assert flag in capsys.readouterr().err


def test_episodes_that_were_not_flown_are_counted_everywhere_and_flown_later(gela, tmp_path, monkeypatch):
    split, out = ["--task", "aerial", "--split", "short_val_unseen@6"], tmp_path / "flown.json"
    command, real, shown = ["eval", "stop", *split, "--out", out, "--agents", 1], EmbeddedCities.capture, []

    def dying(*arguments):
        if len(shown) == 2:
            raise SimulatorFault("It has died.")
        shown.append(arguments)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedCities, "capture", dying)
        code, printed, _ = gela(*command)
    assert (code, "of which 4 could not be flown" in printed) == (1, True)
    assert "of which 4 could not be flown" in gela("score", out, *split)[1]
    assert len(json.loads(gela("score", out, *split, "--json")[1])["not_flown"]) == 4
    assert "4 could not be flown" in gela("compare", out, out, *split)[1]
    assert "| Not flown |" in gela("table", out, *split)[1]
    shown.clear()
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedCities, "capture", lambda *arguments: shown.append(arguments) or real(*arguments))
        assert (gela(*command, "--max-restarts", 0)[0], len(shown)) == (0, 4)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize(("envs", "ending"), [(0, signal.SIGINT), (2, signal.SIGKILL)])
def test_a_killed_evaluation_repeats_only_the_episodes_under_way(gela, tmp_path, monkeypatch, envs, ending):
    monkeypatch.setenv("BEGUN", str(begun := tmp_path / "begun"))
    command = ["eval", "random", "--task", "r2r", "--split", "val_unseen@200", "--wrappers", f"{HERE}:Noted"]
    command += ["--agents", 2, "--out", out := tmp_path / "broken.json"]
    with running(*GELA, *command, "--envs", envs, env=os.environ | {"HANG_AT": "40"}) as job:
        wait_for(lambda: job.poll() is not None or len(list(tmp_path.glob("*.hangs"))) == max(envs, 1))
        time.sleep(1)  # for what has ended to reach the driver
        job.send_signal(ending)
        assert job.wait(60) == (130 if ending == signal.SIGINT else -9)
    wait_for(lambda: not others(), 60)
    first = set(begun.read_text().split())
    begun.unlink()
    assert (len(first) > 35, out.exists(), gela(*command)[0]) == (True, False, 0)
    assert len(first & set(begun.read_text().split())) <= max(envs, 1)  # each had one agent under way
    assert gela(*command[:-1], tmp_path / "whole.json")[0] == 0
    assert out.read_bytes() == (tmp_path / "whole.json").read_bytes()


@pytest.mark.slow
@pytest.mark.isolated
def test_an_evaluation_outlives_an_actor(tmp_path, monkeypatch):
    monkeypatch.setenv("DIED", str(tmp_path / "died"))
    broken = evaluate("random", "r2r", "val_unseen@50", envs=1, wrappers=[f"{HERE}:Dying"]).trajectories
    assert (tmp_path / "died").exists()
    assert [each.route for each in broken] == [
        each.route for each in evaluate("random", "r2r", "val_unseen@50").trajectories
    ]
