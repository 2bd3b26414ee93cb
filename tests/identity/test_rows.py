"""One heading stands only over rows that mean the same."""

import csv
import json
import shutil

import pytest
from tests.identity.parts import other_features, toy_config
from tests.tiny import run_config

from gela_training import evaluate, train
from gela_training.experiments import likeness
from gela_training.experiments.sources import score

SPLIT = "val_seen@30"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, steps in {"short": 2, "usual": None}.items():
        train(run_config(imitation=1, max_steps=steps), folder / name)
    for name, split in {"teacher": SPLIT, "random": "val_seen@12", "stop": "val_unseen@12"}.items():
        evaluate(name, "r2r", split).write(folder / f"{name}.json")
    evaluate("teacher", "r2r", SPLIT, max_steps=2).write(folder / "cut.json")
    return folder


def rows(printed):
    return list(csv.DictReader(printed.splitlines()))


def test_every_row_is_of_the_shared_episodes(gela, sources):
    teacher, _ = rows(
        gela("table", sources / "teacher.json", sources / "random.json", "--metrics", "tl", "--format", "csv")[1]
    )
    assert (teacher["Episodes"], teacher["Data"]) == (
        "12",
        "The shared episodes of R2R val_seen in the built-in houses",
    )
    assert float(teacher["TL"]) == pytest.approx(evaluate("teacher", "r2r", "val_seen@12").metrics["tl"], abs=1e-4)


@pytest.mark.parametrize("verb", ["table", "compare", "report"])
@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [
        (["short", "usual"], [], "max_steps=2, but usual with 15"),
        (["short", "teacher.json"], [], "max_steps=2, but teacher.json with 15"),
        (["cut.json", "teacher.json"], [], "max_steps=2, but teacher.json with 15"),
        (["usual", "cut.json"], ["--task", "r2r", "--max-steps", 15], "max_steps=15, but cut.json with 2"),
        (["usual", "teacher.json"], ["--task", "r2r", "--max-steps", 2], "more than the 2 steps"),
        (["usual", "teacher.json"], ["--task", "r2r", "--shuffle-instructions"], "`shuffle_instructions` cannot apply"),
        (["usual", "teacher.json"], ["--task", "r2r", "--wrappers", "prefaced"], "`wrappers` cannot apply"),
    ],
)
def test_unlike_rows_are_refused(gela, sources, tmp_path, monkeypatch, verb, names, flags, cause):
    monkeypatch.chdir(tmp_path)
    code, printed, errors = gela(verb, *(sources / name for name in names), "--split", SPLIT, *flags)
    assert (code, printed, cause in errors) == (2, "", True)


def test_the_way_out_gives_all_one_limit_and_the_heading_names_an_unusual_one(gela, sources):
    command = ["table", sources / "short", sources / "usual", "--split", SPLIT, "--task", "r2r", "--max-steps"]
    assert "houses |" in gela(*command, 15)[1]
    assert "houses, max_steps=3 |" in gela(*command, 3)[1]


def test_a_result_file_keeps_its_limit_and_its_mark_until_it_is_replaced(gela, toy, tmp_path):
    run, out = train(toy_config(toy), tmp_path / "run").parent, tmp_path / "results/a.json"
    other = {"features": other_features(toy, tmp_path / "other.h5"), "other_inputs": True}
    evaluate(run, split="val_seen", max_steps=2, **other).write(out)
    command = ["table", out.parent, "--data", toy.root, "--format", "csv"]
    (row,) = rows(gela(*command)[1])
    assert (row["Name"], "max_steps=2" in row["Data"]) == ("results (with other features)", True)
    evaluate(run, split="val_seen").write(out)
    assert (rows(gela(*command)[1])[0]["Name"], list(out.parent.iterdir())) == ("results", [out])


def test_rows_of_other_splits_are_refused(gela, sources):
    assert "not on the same data" in gela("table", sources / "teacher.json", sources / "stop.json")[2]


def test_data_is_told_by_its_content_and_not_by_its_folder(gela, toy, tmp_path):
    toy.r2r("val_seen", [toy.path(2, "DCBE"), toy.path(3, "AB")])
    roots = [toy.root, *(shutil.copytree(toy.root, tmp_path / name) for name in ("copy", f"other/{toy.root.name}"))]
    episodes = roots[2] / "R2R/annotations/R2R_val_seen.json"
    episodes.write_text(json.dumps([toy.path(2, "DC"), toy.path(3, "AB")]))
    config = run_config(imitation=1, features="none", tokenizer=str(toy.vocabulary))
    first, copy, other = (train(config.with_settings(data=str(each)), each / "run").parent for each in roots)
    for verb in ("table", "compare"):
        assert gela(verb, first, copy, "--split", "val_seen")[0] == 0
        assert "not on the same data" in gela(verb, first, other, "--split", "val_seen")[2]


def test_a_sweep_ends_with_a_table_for_each_kind_of_row(gela, tmp_path):
    (path := tmp_path / "sweep.toml").write_text(
        'preset = "houses-demo"\nenvs = 0\nimitation.steps = 1\ndagger.steps = 0\nvalidation.episodes = 2\n'
        'evaluate.split = "val_seen@4"\nvariants = { a = { max_steps = 2 }, b = {}, c = { max_steps = 2 } }'
    )
    printed = gela("train", path, "--out", tmp_path / "out", "--jobs", 1)[1]
    firsts = [[line.split("|")[1].strip()[-11:] for line in each.splitlines()] for each in printed.split("\n\n")]
    assert firsts == [["max_steps=2", "---", "a", "c"], ["t-in houses", "---", "b"]]


@pytest.mark.parametrize("name", ["=1+1", "+grounding", "-grounding", "@SUM(1)", " \t=1+1"])
def test_a_spreadsheet_takes_no_name_for_a_formula(gela, sources, tmp_path, name):
    named = shutil.copy(sources / "random.json", tmp_path / name)
    printed = gela("table", sources / "teacher.json", named, "--metrics", "sr", "--gains", "--format", "csv")[1]
    assert rows(printed)[1]["Name"] == f"'{name.strip()}"
    assert float(rows(printed)[1]["SR gain"]) < 0


def test_a_split_is_read_once_for_all_the_rows_and_seeds(sources, monkeypatch):
    seeds = [score(str(sources / f"{name}.json"), "r2r", {}) for name in ("teacher", "random")]
    read = []
    monkeypatch.setattr(likeness, "_data", read.append)
    assert len(likeness.alike_rows({"a": seeds[:1] * 3, "b": seeds[1:] * 3})) == len(read) == 1
