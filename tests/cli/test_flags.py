"""Each task's commands offer what applies to it, and refuse the rest."""

import json
import re

import pytest

from gela_envs.task import TASKS
from gela_training.runs.run import Run


@pytest.fixture
def flags(gela, capsys):
    def listed(*words):
        with pytest.raises(SystemExit):
            gela(*words, "--help")
        return set(re.findall(r"(?m)^[│ ] (--\w[\w.-]*)", re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)))

    return listed


INDOORS = {"--features", "--reward", "--imitation.features", "--model.mirror-rate"}
IN_THE_AIR = {"--simulator", "--flight.scenes", "--eyes.encoder", "--rl.collisions", "--model.recent-steps"}
OWN = {"cvdn": {"--supervision"}, "reverie": {"--max-objects"}, "rxr": {"--languages"}}


@pytest.mark.matrix
@pytest.mark.parametrize("task", TASKS.built_in)
def test_help_shows_only_what_applies(flags, task):
    every = INDOORS.union(IN_THE_AIR, *OWN.values())
    expected = IN_THE_AIR if task == "aerial" else INDOORS | OWN.get(task, set())
    assert flags("train", f"{task}-cpu") & every == flags("train", "houses-demo", "--task", task) & every == expected
    assert flags("eval", "--task", task) & every == {flag for flag in expected if "." not in flag}


@pytest.mark.parametrize(
    "words",
    [
        "train r2r-cpu --flight.scenes 1",
        "train r2r-cpu --flight.no-plan-round-obstacles",
        "train r2r-cpu --eyes.rgb_size=64",
        "train r2r-cpu --validation.no-collisions",
        "train r2r-cpu --languages hi",
        "train aerial-cpu --features none",
        "train aerial-cpu --dagger.features none",
        "eval stop --task rxr --split val_seen --simulator none",
    ],
)
def test_a_flag_of_another_task_is_an_error(gela, tmp_path, words):
    code, _, errors = gela(*words.split(), "--out", tmp_path / "out")
    assert (code, "is for another task" in errors, list(tmp_path.iterdir())) == (2, True, [])


def test_flags_reach_their_places_in_the_config(gela, tmp_path):
    brief = ["--envs", "0", "--stop-after", "0", "--split", "val_seen", "--validation.held-out-scenes", "0", "--out"]
    own = [
        "--task",
        "rxr",
        "--languages",
        "hi",
        "te",
        "--max-tokens",
        "50",
        "--teacher",
        "goal",
        "--model.mirror-rate",
        "0",
    ]
    assert gela("train", "cvdn-cpu", *own, "--validation.metrics", "ndtw", *brief, tmp_path / "rxr")[0] == 0
    config = Run(tmp_path / "rxr").read_config()
    assert (config.options, config.max_tokens, config.teacher) == ({"languages": ("hi", "te")}, 50, "goal")
    own = ["--flight.max-restarts", "1", "--start-push-m", "2", "--replay-threads", "1"]
    assert gela("train", "cities-demo", *own, *brief[:5], "short_val_seen", "--out", tmp_path / "air")[0] == 0
    config = Run(tmp_path / "air").read_config()
    assert (config.flight.max_restarts, config.options, config.lanes) == (1, {"start_push_m": 2}, 1)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["reverie", "r4r", "rxr"])
def test_a_new_task_is_validated_described_and_reported(gela, tmp_path, task):
    code, printed, _ = gela("data", "validate", "--task", task)
    assert (code, "ok      val_unseen" in printed) == (0, True)
    assert json.loads(gela("data", "stats", "--task", task, "--splits", "val_seen", "--json")[1])["val_seen"]["paths"]
    assert gela("eval", "random", "--task", task, "--split", "val_seen", "--out", tmp_path / "walks.json")[0] == 0
    told = ["--task", task, "--split", "val_seen"] * (task == "r4r")  # its file has R2R's form
    assert gela("report", tmp_path / "walks.json", *told, "--episodes", "3", "--out", tmp_path / "page.html")[0] == 0
    assert re.search(f'"title":"{task} val_seen"', (tmp_path / "page.html").read_text(), re.IGNORECASE)
