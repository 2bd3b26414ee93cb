from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from tests.reports import content, score_rows, walks
from tests.tiny import flight_config

from gela_envs import Ending
from gela_envs.aerial.task import AERIAL
from gela_envs.scoring.results import Attempt
from gela_tools.report.entries import open_entries
from gela_training import evaluate, train

HOSTILE = '</script><img src=x onerror="alert(1)"> 🚁 go to the <b>café</b> {style} <!--'


def test_failures_indoors_get_their_causes(toy):
    toy.building(
        "line",
        {name: (4 * n, 0, 0) for n, name in enumerate("ABCDEF")} | {"G": (12, 4, 0)},
        ["AB", "BC", "CD", "DE", "EF", "DG"],
    )
    routes = {
        "BCDE": "success",
        "BCDEF": "passed the goal",
        "BC": "ended early, cause unknown",
        "BA": "wrong direction",
    }
    routes |= {"BCDG": "other", "BA" * 8: "wrong direction"}
    toy.r2r("val_seen", [toy.path(number, "BCDE") for number in range(len(routes))])
    (entry,) = open_entries([str(toy.write("results.json", walks(*routes)))], None, None, "cpu", data=toy.root)
    assert [entry.task.outcome(entry.world, each) for each in entry.attempts] == list(routes.values())


def test_a_collision_is_its_own_cause():
    world = AERIAL.options(split="short_val_unseen", simulator="none").open()
    crash = Attempt(
        world.episode_ids[0], world.dataset.flight(0).reference, Ending.COLLIDED, {"sr": 0, "osr": 1, "tl": 9}
    )
    assert AERIAL.outcome(world, crash) == "collision"


@pytest.mark.slow
def test_users_text_stays_text_and_episodes_are_filtered_and_stepped_through(gela, toy, page, tmp_path):
    toy.r2r("val_seen", [toy.path(number, "ABCD", instructions=[HOSTILE]) for number in range(3)])
    files = [
        toy.write('<i onclick="alert(2)">.json', walks("ABCD", "ABE", "A")),
        toy.write("b.json", walks(*["ABC"] * 3)),
    ]
    assert gela("report", *files, "--data", toy.root, "--out", tmp_path / "report.html")[0] == 0
    page.goto((tmp_path / "report.html").as_uri())
    assert score_rows(page)['<i onclick="alert(2)">.json']["SR"][0] == "33.3"
    expect(page.locator("#words")).to_have_text(HOSTILE)
    page.get_by_label("Outcome").select_option("ended early, cause unknown")
    page.get_by_role("option", name="1_0").click()
    expect(page.locator("#matching")).to_have_text("2 of 3")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#place")).to_have_text("step 1 of 2")
    assert page.locator(".choice").all_text_contents() == [
        "stop",
        "1: behind",
        "2: 90° lefttaken ",
        "3: aheadteacher",
    ]
    page.get_by_label("Source").select_option("b.json")
    expect(page.locator("#matching")).to_have_text("0 of 3")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.slow
def test_flights_show_frames_attention_and_the_actions_that_were_taken(gela, page, tmp_path):
    train(replace(flight_config(imitation=20), inflection_weight=None, max_steps=12), tmp_path / "cities")
    flags = ["--episodes", "3", "--pictured", "2", "--out", tmp_path / "report.html"]
    flown = evaluate(tmp_path / "cities", "aerial", "short_val_unseen@4")
    flown.write(tmp_path / "flights.json")
    assert (
        gela("report", tmp_path / "cities", tmp_path / "flights.json", "--split", "short_val_unseen@4", *flags)[0] == 0
    )
    own, filed = content(tmp_path / "report.html")["sections"][0]["entries"]
    by_id = {each.episode_id: each for each in flown.trajectories}
    for episode in filed["episodes"]:
        steps = [(step["took"], step["teacher"]) for step in episode["steps"]]
        assert steps == list(zip(by_id[episode["id"]].actions, by_id[episode["id"]].teacher_actions, strict=True))
    is_read = [[peak is not None for peak in step] for step in own["episodes"][0]["peaks"]]
    np.testing.assert_array_equal(np.max(own["episodes"][0]["heat"], axis=2), 100 * np.array(is_read))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_label("Colour and depth")).to_be_visible()
    expect(page.locator("#sight")).to_contain_text("it predicts no box" if is_read[0][0] else "not reading")
    expect(page.locator("#sight .box")).to_have_count(0)


@pytest.mark.slow
def test_real_result_files_find_their_splits_and_stand_beside_the_published_rows(gela, real_data, tmp_path):
    files = sorted((real_data / "results").glob("*.json"))
    assert gela("report", *files, "--data", real_data, "--episodes", "20", "--out", tmp_path / "report.html")[0] == 0
    sections = content(tmp_path / "report.html")["sections"]
    assert [each["title"] for each in sections] == ["CVDN val_unseen", "R2R val_seen", "R2R val_unseen"]
    assert [each["scores"]["rows"][0]["cells"][0]["value"] for each in sections] == ["1.9", "66.1", "21.0"]
    assert [each["scores"]["rows"][-1]["cells"][0]["value"] for each in sections] == ["5.9", "76.0", "71.1"]
    assert {len(each["entries"][0]["episodes"]) for each in sections} == {20}


def test_mistakes_are_named_and_no_file_is_overwritten(gela, toy):
    results = toy.write("results.json", walks("AB"))
    known = toy.write("known.json", walks("DC", first=2))
    for flags, cause in (
        ([results, "--out", results], ".html"),
        ([results, "--data", toy.root], "no usual split"),
        ([known, "--data", toy.root, "--show", "2_1"], "No source has an episode '2_1'"),
    ):
        code, _, errors = gela("report", *flags)
        assert (code, cause in errors) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "choice"), [("examples.own_world:Grid", "action 1"), ("reverie", "stop")])
def test_an_own_worlds_episodes_and_reveries_can_be_stepped_through(gela, page, tmp_path, task, choice):
    evaluate("teacher", task).write(path := tmp_path / "walks.json")
    assert gela("report", path, "--task", task, "--episodes", "3", "--out", tmp_path / "report.html")[0] == 0
    page.goto((tmp_path / "report.html").as_uri())
    page.keyboard.press("ArrowRight")
    expect(page.locator("#place")).to_contain_text("step 1 of")
    expect(page.locator(".choice", has_text=choice)).to_have_count(1)
    expect(page.locator(".choice", has_text="taken")).to_contain_text("teacher")
