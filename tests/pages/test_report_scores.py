"""A report's numbers and outcomes, and what it says before them."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect
from tests.reports import content, report, score_rows, walks
from tests.tiny import run_config

from gela_envs import find_task
from gela_training import evaluate, train

pytestmark = pytest.mark.slow


def test_a_score_is_rounded_once(toy, page, tmp_path):
    """A walk that ends d short of a reference of two points has nDTW exp(−d / 6)."""
    toy.building("line", {"A": (0, 0, 0), "B": (-6 * np.log(0.87052), 0, 0)}, ["AB"])
    toy.r2r("val_seen", [toy.path(0, "AB")])
    page.goto(report(tmp_path / "report.html", toy.write("a.json", walks("A")), "--data", toy.root).as_uri())
    assert score_rows(page)["a.json"]["nDTW"] == ["87.1"]


def test_a_file_that_does_not_say_how_a_walk_ended_shows_no_stop_and_no_step_limit(toy, page, tmp_path):
    toy.building(
        "line", {name: (4 * n, 0, 0) for n, name in enumerate("ABCDEFG")}, ["AB", "BC", "CD", "DE", "EF", "FG"]
    )
    toy.r2r("val_seen", [toy.path(number, "BCDEFG") for number in range(2)])
    evaluate("teacher", "r2r", "val_seen", data=toy.root, max_steps=3).write(path := tmp_path / "cut.json")
    long_walk = {"instr_id": "1_0", "trajectory": [["B"], *[["A", "B"]] * 9]}  # DUET's: several moves in a step
    path.write_text(json.dumps([json.loads(path.read_text())[0], long_walk]))
    page.goto(report(tmp_path / "report.html", path, "--data", toy.root).as_uri())
    outcomes = page.locator("#outcomes .legend > span").all_inner_texts()
    assert outcomes == ["ended early, cause unknown 1", "wrong direction 1"]
    page.locator("#list button", has_text="0_0").click()
    page.locator("#slider").fill("3")
    expect(page.locator("#sight")).to_contain_text("does not say whether it stopped or ran out of steps")
    expect(page.locator(".choice", has_text="teacher")).to_have_count(1)
    expect(page.locator(".choice", has_text="taken")).to_have_count(0)


def test_a_real_file_without_data_is_told_to_give_it(gela, real_data, tmp_path):
    files = sorted((real_data / "results").glob("*.json"))
    for path, flags in (*((each, []) for each in files), (files[-1], ["--split", "val_unseen"])):
        code, _, errors = gela("report", path, *flags, "--out", tmp_path / "report.html")
        assert (code, "Give --data" in errors) == (2, True), errors


def test_sources_are_scored_on_the_episodes_that_they_share_and_refused_without_any(gela, toy, page, tmp_path):
    toy.r2r("val_seen", [toy.path(number, "ABCD") for number in range(4)])
    first = toy.write("a.json", walks("A", "ABCD", "ABCD"))
    flags = ["--data", toy.root, "--out", out := tmp_path / "report.html"]
    code, _, errors = gela("report", first, toy.write("c.json", walks("A", first=3)), *flags)
    assert (code, "share" in errors, out.exists()) == (2, True, False)
    assert gela("report", first, toy.write("b.json", walks("A", "ABCD", "A", first=1)), *flags)[0] == 0
    page.goto(out.as_uri())
    expect(page.locator("#scores")).to_contain_text("The sources share 2 episodes: a.json has 3, b.json has 3.")
    rows = score_rows(page)
    assert (rows["a.json"]["SR"][0], rows["b.json"]["SR"][0]) == ("100.0", "50.0")
    assert {row["Episodes"][0] for row in rows.values() if row["Episodes"]} == {"2"}
    assert page.locator("#outcomes .legend").first.inner_text() == "success 2"


def test_intervals_and_differences_are_those_of_gela_compare_and_metrics_are_explained(page, tmp_path):
    from gela_training.experiments import intervals

    agents = {"a.json": "random", "b.json": "teacher"}
    results = {name: evaluate(agent, "r2r", "val_unseen@200") for name, agent in agents.items()}
    for name, result in results.items():
        result.write(tmp_path / name)
    flags = ["--split", "val_unseen@200", "--episodes", 1, "--pictured", 0]
    page.goto(report(tmp_path / "report.html", *(tmp_path / name for name in agents), *flags).as_uri())
    ordered = [sorted(result.trajectories, key=lambda each: each.episode_id) for result in results.values()]
    a, b = (np.array([[[100 * each.metrics["sr"]] for each in some]]) for some in ordered)
    paths = find_task("r2r").paths(results["a.json"].world, [each.episode_id for each in ordered[0]])
    assert len(set(paths)) < len(paths)
    (mean,), (low,), (high,), _ = intervals.mean(a, paths)
    assert score_rows(page)["a.json"]["SR"] == [f"{mean:.1f}", f"{low:.1f} to {high:.1f}"]
    (mean,), (low,), (high,), _ = intervals.difference(a, b, paths)
    shown = score_rows(page, "#differences")["b.json − a.json"]["SR"]
    assert shown == [f"{mean:+.1f}", f"{low:+.1f} to {high:+.1f}", "p < 0.001"]
    assert page.locator("#scores dt").all_inner_texts() == list(score_rows(page)["a.json"])[:-1]
    assert not [word for word in ("simulator", "drone", "flown", "collision") if word in page.inner_text("body")]


def test_flights_that_could_not_be_flown_are_counted(page, tmp_path):
    evaluate("teacher", "aerial", split := "short_val_unseen@3", simulator="none").write(path := tmp_path / "a.json")
    lost = next(iter((flights := json.loads(path.read_text())).values()))
    lost |= {"ending": "fault", "trajectory": lost["trajectory"][:2]}
    path.write_text(json.dumps(flights))
    page.goto(report(tmp_path / "report.html", path, "--split", split, "--simulator", "none").as_uri())
    expect(page.locator("#scores")).to_contain_text("a.json: 1 of 3 episodes could not be flown")
    page.get_by_label("Outcome").select_option("not flown")
    page.locator("#slider").fill("1")
    expect(page.locator("#sight")).to_contain_text("The simulator failed here")
    expect(page.locator("#sight")).to_contain_text("make the report again with --simulator")


def test_baselines_run_by_the_runs_supervision_step_limit_and_subset(page, tmp_path):
    rules, split = {"supervision": "planner", "max_steps": 4}, "val_unseen@30"
    train(run_config(imitation=1, task="cvdn", split="val_seen", **rules), tmp_path / "run")
    evaluate("stop", "cvdn", max_steps=4).write(tmp_path / "stop.json")
    sources = tmp_path / "stop.json", tmp_path / "run", "--task", "cvdn", "--supervision", "planner"
    page.goto(report(tmp_path / "report.html", *sources, "--split", split, "--episodes", 1, "--pictured", 0).as_uri())
    walked = [
        f"{evaluate('teacher', 'cvdn', split, **some).metrics['tl']:.1f}"
        for some in (rules, {"max_steps": 4}, {"supervision": "planner"})
    ]
    teacher = next(row for name, row in score_rows(page).items() if name.startswith("teacher"))
    assert (teacher["TL"][0], teacher["Episodes"], len(set(walked))) == (walked[0], ["30"], 3)
    expect(page.locator("#scores")).to_contain_text("with max_steps=4 and supervision=planner, as run does")
    assert content(tmp_path / "report.html")["sections"][0]["title"] == f"CVDN {split}"


def test_a_folder_of_seeds_is_one_row_and_its_first_is_browsed(toy, page, tmp_path):
    toy.r2r("val_seen", [toy.path(number, "ABCD") for number in range(2)])
    toy.write("ours/0.json", walks("ABCD", "AB"))
    toy.write("ours/1.json", walks("ABCD", "ABCD"))
    sources = toy.write("theirs.json", walks("A", "A")), toy.root / "ours"
    page.goto(report(tmp_path / "report.html", *sources, "--data", toy.root).as_uri())
    assert score_rows(page)["ours"]["SR"][0] == "75.0"
    assert score_rows(page, "#differences")["ours − theirs.json"]["SR"][0] == "+75.0"
    expect(page.locator("#outcomes")).to_contain_text("ours, its 2 seeds togethersuccess 3")
    page.get_by_label("Source").select_option("ours")
    page.get_by_label("Outcome").select_option("success")
    expect(page.locator("#episodes")).to_contain_text("1 of 2 listed episodes of its first seed")
