"""Each task's commands offer what applies to it, and refuse the rest."""

import json
import re
import tomllib

import pytest

from gela_envs.task import TASKS
from gela_training.config.presets import PRESETS
from gela_training.runs.run import Run


@pytest.fixture
def flags(gela, capsys):
    def listed(*words, asked="--help-all"):
        with pytest.raises(SystemExit):
            gela(*words, asked)
        return set(re.findall(r"(?m)^[│ ] (--\w[\w.-]*)", re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)))

    return listed


INDOORS = {"--features", "--reward", "--imitation.features", "--model.mirror-rate"}
IN_THE_AIR = {"--simulator", "--flight.scenes", "--eyes.encoder", "--rl.collisions", "--model.recent-steps"}
OWN = {"cvdn": {"--supervision"}, "reverie": {"--max-objects"}, "rxr": {"--languages"}}


@pytest.mark.matrix
@pytest.mark.parametrize("task", TASKS.built_in)
def test_help_shows_only_what_applies(flags, task):
    every = INDOORS.union(IN_THE_AIR, *OWN.values())
    expected = IN_THE_AIR if task in ("aerial", "map2seq") else INDOORS | OWN.get(task, set())
    assert flags("train", f"{task}-cpu") & every == flags("train", "houses-demo", "--task", task) & every == expected
    assert flags("eval", "--task", task, asked="--help") & every == {flag for flag in expected if "." not in flag}


@pytest.fixture
def helped(gela, capsys):
    def text(*words):
        with pytest.raises(SystemExit):
            gela(*words, "--help")
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return text


def test_a_presets_help_is_short_and_says_how_to_see_the_rest(helped, flags):
    mentioned = re.findall(r"--\w[\w.-]*", helped("train", "r2r-map-quick"))
    assert len(mentioned) <= 40
    assert {"--help-all", "--data", "--dagger.steps"} <= {*mentioned}
    assert not [flag for flag in mentioned if flag.startswith(("--rl.", "--spoken.", "--pretrain."))]
    assert {"--rl.steps", "--spoken.speaker.paths", "--dagger.greedy"} <= flags("train", "r2r-map-quick")


def test_the_commands_help_has_a_line_for_each_preset(gela):
    listed = re.findall(r"(?m)^  (\S+)  +\S", gela("train", "--help")[1])
    assert listed == list(PRESETS)


def test_a_choice_that_several_tasks_have_is_listed_once(helped):
    choices = re.search(r"--teacher \{(.*?)\}", helped("eval"))[1].split(",")
    assert sorted(choices) == ["any_goal", "corners", "goal", "lag", "recorded", "reference", "streets"]


@pytest.fixture
def recipe(gela):
    return lambda words: tomllib.loads(gela("train", *words.split(), "--print-config")[1])


def test_a_stage_that_comes_twice_has_settings_of_its_own(recipe):
    printed = recipe("r2r-cpu --stages dagger dagger --dagger.steps 3 --dagger-2.learning-rate 0.5")
    found = [(printed[name]["steps"], printed[name]["learning_rate"]) for name in ("dagger", "dagger_2")]
    assert found == [(3, 2e-3), (1600, 0.5)]


def test_steps_add_their_stage_at_its_usual_place_unless_the_list_was_given(recipe, gela, tmp_path, caplog):
    assert recipe("r2r-cpu --rl.steps 5 --pretrain.steps 5")["stages"] == ["pretrain", "imitation", "dagger", "rl"]
    code, _, errors = gela("train", "r2r-cpu", "--stages", "imitation", "--rl.steps", 5, "--out", tmp_path / "run")
    assert (code, "Name rl in `stages`" in errors, list(tmp_path.iterdir())) == (2, True, [])
    assert "rl" not in recipe("r2r-cpu --rl.learning-rate 0.5")
    assert "give --rl.steps" in caplog.text


def test_a_stage_that_is_left_out_still_sizes_the_store(recipe):
    printed = recipe("aerial-dagger --stages imitation --dagger.teacher-episodes 5 --flight.gpus 1 --flight.scenes 2")
    assert printed["dagger"] == {"teacher_episodes": 5, "store_limit_gb": 800, "teacher_run": "None"}
    assert (printed["stages"], printed["gpus"], printed["scenes"]) == (["imitation"], [1], [2])


def test_backtracking_and_threads_have_one_name_each(recipe, gela):
    assert recipe("r2r-cpu --model.backtrack")["model"]["backtrack"] is True
    assert recipe("r2r-map-cpu --model.no-backtrack")["model"]["backtrack"] is False
    for words in (["--lanes", "1"], ["--model.no-no-backtrack"]):
        with pytest.raises(SystemExit, match="2"):
            gela("train", "r2r-cpu", *words, "--print-config")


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
    assert (config.languages, config.max_tokens, config.teacher) == (("hi", "te"), 50, "goal")
    own = ["--flight.max-restarts", "1", "--start-push-m", "2", "--replay-threads", "1"]
    assert gela("train", "cities-demo", *own, *brief[:5], "short_val_seen", "--out", tmp_path / "air")[0] == 0
    config = Run(tmp_path / "air").read_config()
    assert (config.max_restarts, config.start_push_m, config.replay_threads) == (1, 2, 1)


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
