import json
import subprocess
import sys

import numpy as np
import pytest

from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.features import FeatureTable

TINY = ["--envs", 0, "--imitation.steps", 2, "--dagger.steps", 0, "--rl.steps", 0, "--model.mirror-rate", 0]
TINY += ["--validation.held-out-scenes", 0, "--validation.episodes", 4]
COLUMNS = ("tl", "ne", "sr", "osr", "spl_ref", "ndtw", "sdtw", "cls")


@pytest.mark.parametrize(
    ("name", "flags", "episodes", "printed"),
    [
        ("r2r_val_seen_model", ["val_seen"], 1021, "10.304 3.316 66.112 72.576 63.067 74.727 60.025 73.228"),
        (
            "r2r_val_unseen_navgpt_100",
            ["val_unseen", "--partial"],
            100,
            "18.350 7.456 21.000 46.000 13.783 32.822 14.805 32.822",
        ),
    ],
)
def test_scores_equal_hamts_evaluator(gela, real_data, name, flags, episodes, printed):
    command = ["score", real_data / f"results/{name}.json", "--task", "r2r", "--data", real_data, "--split", *flags]
    scores = json.loads(gela(*command, "--json")[1])
    assert " ".join(f"{scores[key] * (1 if key in ('tl', 'ne') else 100):.3f}" for key in COLUMNS) == printed
    assert scores["episodes"] == episodes
    assert set(printed.split()) <= set(gela(*command)[1].split())


def test_cvdn_scores_equal_the_runs_own_log(gela, real_data):
    path = real_data / "results/cvdn_val_unseen_model.json"
    scores = json.loads(
        gela("score", path, "--task", "cvdn", "--data", real_data, "--split", "val_unseen", "--json")[1]
    )
    assert (scores["episodes"], round(scores["tl"], 3), round(scores["gp"], 3)) == (907, 9.572, 1.878)


@pytest.mark.slow
def test_baselines_score_as_the_benchmarks_do(gela, real_data):
    def scores(name):
        return json.loads(
            gela("eval", name, "--task", "r2r", "--data", real_data, "--split", "val_unseen", "--json")[1]
        )

    assert scores("stop")["ne"] == pytest.approx(9.48, abs=0.005)
    assert scores("random")["sr"] == pytest.approx(0.16, abs=0.02)
    assert (scores("teacher")["sr"], round(scores("teacher")["spl"], 4)) == (1, 0.9984)


@pytest.mark.parametrize(("task", "key", "kind"), [("r2r", "instr_id", str), ("cvdn", "inst_idx", int)])
def test_eval_writes_a_leaderboard_file_that_scores_the_same(gela, tmp_path, task, key, kind):
    where, path = ["--task", task, "--split", "val_unseen", "--json"], tmp_path / "a b" / "results.json"
    scores = json.loads(gela("eval", "random", *where, "--out", path)[1])
    ids = [record[key] for record in json.loads(path.read_text())]
    assert (len(set(ids)), len(ids), type(ids[0])) == (scores["episodes"], scores["episodes"], kind)
    assert json.loads(gela("score", path, *where)[1]) == pytest.approx(scores)
    code, output, _ = gela("eval", "random", "--task", task, "--split", "test", "--out", path)
    assert (code, "no scores" in output) == (0, True)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([("1_0", "AC")], "record 1 (episode 1_0): it jumps from A to C"),
        ([("1_0", "BC")], "does not begin at the episode's start"),
        ([("1_0", "A"), ("1_0", "A")], "record 2 (episode 1_0): this episode is listed twice"),
        ([("7_0", "A")], "has no episode '7_0'"),
        ([("1_0", "A")], "pass --partial"),
        ([], "holds no trajectories"),
    ],
)
def test_a_bad_result_file_is_named(gela, toy, results, message):
    toy.r2r("train", [toy.path(1, "ABCD"), toy.path(2, "BC")])
    path = toy.write("out.json", [{"instr_id": name, "trajectory": [[v, 0, 0] for v in way]} for name, way in results])
    code, output, errors = gela("score", path, "--task", "r2r", "--data", toy.root, "--split", "train")
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert str(path) in errors
    assert message in errors


def test_train_resume_and_eval_on_a_data_folder(gela, toy, tmp_path):
    data, run = ["--data", toy.root, "--features", toy.features], tmp_path / "my [run]"
    assert gela("train", "r2r-cpu", *data, *TINY, "--out", run, "--stop-after", 1)[0] == 0
    assert gela("train", "r2r-cpu", *data, *TINY, "--out", run)[0] == 2
    assert gela("train", "r2r-cpu", "--out", run, "--resume")[:2] == (0, f"{run / 'best.safetensors'}\n")
    evaluation = ["eval", run, *data, "--task", "r2r", "--split", "val_seen", "--json"]
    assert json.loads(gela(*evaluation)[1])["episodes"] == 1
    write_features(toy.features, (("line", name, np.zeros((36, 5))) for name in toy.values))
    code, _, errors = gela(*evaluation)
    assert (code, "has 5 values a view, but the policy reads 8" in errors) == (2, True)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["r2r-gpu"], "Did you mean 'r2r-cpu'"),
        (["r2r-cpu", "--split", "trian"], "Did you mean 'train'"),
        (["r2r-cpu", "--features", "missing.hdf5"], "no such feature file"),
        (["r2r-cpu", "--device", "cuda:99"], "no GPU"),
        (["r2r-cpu", "--init", "missing"], "neither a checkpoint nor a run"),
        (["r2r-cpu", "--policy", "no.such:Class"], "Cannot import the policy"),
        (["r2r-cpu", "--resume"], "Expected a run's config there"),
    ],
)
def test_a_mistake_stops_training_before_it_starts(gela, tmp_path, arguments, message):
    code, _, errors = gela("train", *arguments, "--out", tmp_path / "run")
    assert (code, errors.count("\n"), (tmp_path / "run").exists()) == (2, 1, False)
    assert message in errors


def test_caption_features(gela, toy):
    source = toy.write("captions/line.json", {"A": ["down: rug\nmiddle: door\ntop: lamp"] * 8}).parent
    assert gela("features", "captions", source, "--out", toy.root / "out.hdf5", "--width", 4)[0] == 0
    assert FeatureTable(toy.root / "out.hdf5").panoramas(np.arange(1)).any(axis=1).tolist() == [[1, 1, 1, 0]]


def test_help_imports_nothing_heavy():
    script = "import sys; from gela_cli.main import main; main(['--help']); "
    script += "print({'torch', 'ray', 'numba'} & {*sys.modules})"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stdout
    assert output.startswith("usage: gela")
    assert output.endswith("set()\n")
