import csv
import json
import shutil

import pytest

from gela_training import evaluate

SPLIT = ["--task", "r2r", "--split", "val_unseen"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    evaluate("teacher", "r2r").write(folder / "teacher.json")
    for seed in range(3):
        evaluate("random", "r2r", "val_unseen@300", seed=seed).write(folder / "random" / f"{seed}.json")
    return folder


def part(source, target, first, last):
    target.parent.mkdir(exist_ok=True)
    target.write_text(json.dumps(json.loads(source.read_text())[first:last]))
    return target


def test_the_difference_is_b_minus_a_on_the_episodes_that_both_have(gela, files):
    code, out, errors = gela("compare", files / "random/0.json", files / "teacher.json", *SPLIT, "--json")
    sr, own = (
        json.loads(out)["sr"],
        json.loads(gela("score", files / "random/0.json", *SPLIT, "--partial", "--json")[1]),
    )
    assert (code, list(sr)) == (0, ["difference", "low", "high", "p"])
    assert sr["difference"] == pytest.approx(1 - own["sr"])
    assert (sr["low"] < sr["difference"] < sr["high"] < 1, sr["p"] < 1e-6) == (True, True)
    assert "300 shared episodes" in errors
    assert "Only 300 of its 900" in errors


def test_neither_the_order_of_a_file_nor_of_the_two_changes_the_interval(gela, files, tmp_path):
    a, b = files / "random/0.json", files / "random/1.json"
    (turned := tmp_path / "turned.json").write_text(json.dumps(json.loads(a.read_text())[::-1]))
    one, other = (json.loads(gela("compare", *pair, "--json")[1])["spl"] for pair in ((a, b), (b, turned)))
    assert (one["low"], one["high"], one["p"]) == pytest.approx((-other["high"], -other["low"], other["p"]))


def test_sources_that_share_no_episode_are_refused(gela, files, tmp_path):
    a, b = (
        part(files / "teacher.json", tmp_path / name / "results.json", at, at + 9) for name, at in (("a", 0), ("b", 9))
    )
    code, out, errors = gela("compare", a, b, *SPLIT)
    assert (code, out) == (2, "")
    assert "a/results.json (9 episodes) and b/results.json (9 episodes) share no episode" in errors
    assert "only one path" in gela("compare", a, part(a, b, 0, 3))[2]


def test_a_folder_of_files_is_several_seeds(gela, files):
    code, out, _ = gela("compare", files / "random", files / "teacher.json")
    assert code == 0
    assert "A is random, over 3 seeds." in out
    assert "how other seeds of B would do" in out


@pytest.mark.parametrize("verb", ["table", "report"])
def test_a_folder_of_unrelated_files_is_not_averaged(gela, files, tmp_path, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)
    for last in (3, 6):
        part(files / "teacher.json", tmp_path / f"{last}.json", 0, last)
    code, _, errors = gela(verb, tmp_path)
    assert (code, "not seeds of one thing" in errors) == (2, True)


def test_a_table_in_each_format_keeps_names_as_text(gela, files, tmp_path):
    odd = shutil.copytree(files / "random", tmp_path / "50% a_b|c&d")
    rates = [100 * evaluate("random", "r2r", "val_unseen@300", seed=seed).metrics["sr"] for seed in range(3)]
    mean = sum(rates) / 3
    spread = (sum((rate - mean) ** 2 for rate in rates) / 2) ** 0.5
    markdown, latex, plain = (
        gela("table", odd, "--metrics", "sr", "--format", form)[1].splitlines() for form in ("markdown", "latex", "csv")
    )
    assert markdown[2] == rf"| 50% a_b\|c&d | 3 | 300 | {mean:.1f} ± {spread:.1f} |"
    assert latex[4] == rf"50\% a\_b\textbar{{}}c\&d & 3 & 300 & {mean:.1f} $\pm$ {spread:.1f} \\"
    (row,) = csv.DictReader(plain)
    assert (row["Name"], row["Data"]) == (odd.name, "R2R val_unseen in the built-in houses")
    assert (float(row["SR"]), float(row["SR sd"])) == pytest.approx((mean, spread), abs=1e-4)
    assert "Did you mean 'spl'?" in gela("table", odd, "--metrics", "spll")[2]


def test_a_tables_gains_are_those_of_a_comparison_and_its_intervals_hold_the_means(gela, files):
    sides = files / "random", files / "teacher.json"
    printed = gela("table", *sides, "--metrics", "sr", "--intervals", "--gains", "--format", "csv")[1]
    random, teacher = csv.DictReader(printed.splitlines())
    compared = json.loads(gela("compare", *sides, "--json")[1])["sr"]
    gain = [float(teacher[f"SR gain{end}"]) / 100 for end in ("", " low", " high")]
    assert gain == pytest.approx([compared[name] for name in ("difference", "low", "high")], abs=1e-5)
    assert (random["SR gain"], float(random["SR low"]) < float(random["SR"]) < float(random["SR high"])) == ("", True)
    assert "| 100.0 (100.0 to 100.0) |" in gela("table", *sides, "--intervals")[1]


@pytest.mark.parametrize("verb", ["score", "table"])
def test_a_real_file_without_its_data_is_not_called_broken(gela, real_data, verb):
    (path,) = real_data.rglob("r2r_val_unseen_navgpt_100.json")
    code, _, errors = gela(verb, path, *SPLIT)
    assert (code, "Give --data" in errors) == (2, True)
