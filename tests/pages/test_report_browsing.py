"""Finding an episode in a report of two sources, and getting back to it."""

import json

import pytest
from playwright.sync_api import expect
from tests.reports import content, report, score_rows, walks

from gela_training import evaluate

pytestmark = pytest.mark.slow
LISTED = 260  # more than the list draws at first


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two random agents' walks through the built-in houses. The second file is in the opposite order."""
    folder = tmp_path_factory.mktemp("walks")
    for seed, name in enumerate("ab"):
        evaluate("random", "r2r", seed=seed).write(path := folder / name / "results.json")
        path.write_text(json.dumps(json.loads(path.read_text())[:: -1 if seed else 1]))
    return [folder / name / "results.json" for name in "ab"]


@pytest.fixture(scope="module")
def both(files):
    return report(files[0].with_name("both.html"), *files, "--episodes", LISTED)


@pytest.fixture
def opened(page, both):
    page.goto(both.as_uri())
    page.set_default_timeout(5000)
    return page


def episodes(path):
    return [{each["id"]: each for each in entry["episodes"]} for entry in content(path)["sections"][0]["entries"]]


def switch(page, index):
    page.locator("#filters select").first.select_option(index=index)


def rows(page):
    return page.locator("#list button")


def test_files_of_one_name_get_two_labels(opened):
    assert list(score_rows(opened))[:2] == ["a/results.json", "b/results.json"]


def test_every_outcome_has_pictures_and_an_episode_without_says_how_to_get_them(opened, both, files, tmp_path):
    for entry in content(both)["sections"][0]["entries"]:
        listed = [each["outcome"] for each in entry["episodes"]]
        assert {each["outcome"] for each in entry["episodes"] if each.get("pictured")} == set(listed)
        assert listed.count("passed the goal") >= min(entry["outcomes"]["passed the goal"], 20) > 10  # a rare one
    opened.get_by_label("Outcome").select_option("passed the goal")
    marked = rows(opened).filter(has=opened.get_by_label("pictured"))
    marked.last.click()
    expect(opened.locator("#sight image").first).to_be_visible()
    assert 0 < marked.count() < rows(opened).count()
    own, maps = episodes(both)[0], content(both)["sections"][0]["maps"]
    bare = next(
        name
        for name in rows(opened).all_inner_texts()
        if str(own[name]["route"][0]) not in maps[own[name]["scene"]]["panoramas"]
    )
    rows(opened).get_by_text(bare, exact=True).click()
    expect(opened.locator("#sight")).to_contain_text(f"again with --show {bare}")

    opened.goto(report(tmp_path / "one.html", files[0], "--show", bare, "--episodes", 1, "--pictured", 0).as_uri())
    expect(opened.locator("#episode h3")).to_contain_text(bare)
    expect(opened.locator("#sight image").first).to_be_visible()


def test_as_many_are_pictured_as_is_asked_or_it_says_why_not(files, tmp_path, caplog):
    (own,) = episodes(report(tmp_path / "report.html", files[0], "--episodes", 200, "--pictured", 201))
    assert sum(each.get("pictured", 0) for each in own.values()) == 200
    assert "Only 200 of the 201 episodes asked for are pictured, since --episodes is 200." in caplog.text


def test_a_switch_keeps_the_episode_and_its_step_whatever_the_order_of_the_files(opened, both):
    rows(opened).nth(40).click()
    name = rows(opened).nth(40).inner_text()
    opened.keyboard.press("ArrowRight")
    switch(opened, 1)
    expect(opened.locator("#episode h3")).to_contain_text(name)
    expect(opened.locator("#place")).to_contain_text("step 1 of")
    first, second = episodes(both)
    assert list(first) == list(second)


def test_the_sample_is_the_same_for_a_file_in_another_order(files, tmp_path):
    (turned := tmp_path / "results.json").write_text(json.dumps(json.loads(files[0].read_text())[::-1]))
    flags = ["--episodes", 12, "--pictured", 0]
    first, second = (episodes(report(tmp_path / "report.html", each, *flags))[0] for each in (files[0], turned))
    assert list(first) == list(second)


def test_an_episode_that_the_other_source_lacks_is_called_missing(toy, page, tmp_path):
    toy.r2r("val_seen", [toy.path(number, "ABCD") for number in range(3)])
    files = toy.write("a.json", walks("ABCD", "ABE", "A")), toy.write("b.json", walks("ABC"))
    page.goto(report(tmp_path / "report.html", *files, "--data", toy.root).as_uri())
    rows(page).filter(has_text="1_0").click()
    switch(page, 1)
    expect(page.locator("#episode")).to_contain_text("Episode 1_0 is missing from b.json.")
    expect(page.locator("#words")).to_be_hidden()
    switch(page, 0)
    expect(page.locator("#place")).to_have_text("step 0 of 2")
    page.goto(report(tmp_path / "named.html", *files, "--data", toy.root, "--show", "2_0").as_uri())
    assert rows(page).all_inner_texts() == ["2_0", "0_0", "1_0"]


def test_differences_are_filtered_searched_and_drawn_together_and_filters_survive_a_switch(opened, both):
    first, second = episodes(both)
    won = {name for name in first if first[name]["outcome"] == "success" != second[name]["outcome"]}
    opened.get_by_label("Difference", exact=True).select_option(label="only a/results.json succeeded")
    assert set(rows(opened).all_inner_texts()) == won != set()
    routes = [each.get_attribute("points") for each in opened.locator("#map .route").all()]
    assert len(set(routes)) == 2
    expect(opened.locator("#map .legend")).to_contain_text("a/results.jsonb/results.json")

    scene = first[wanted := max(won)]["scene"]
    opened.get_by_label("Scene").select_option(scene)
    switch(opened, 1)
    assert set(rows(opened).all_inner_texts()) == {name for name in won if first[name]["scene"] == scene}
    opened.get_by_label("Episode id").fill(wanted)
    expect(opened.locator("#episode h3")).to_contain_text(wanted)
    opened.get_by_label("Outcome").select_option(second[wanted]["outcome"])
    switch(opened, 0)
    expect(opened.get_by_label("Outcome")).to_have_value(second[wanted]["outcome"])
    expect(opened.locator("#episode")).to_contain_text("the filters leave this episode out")
    opened.get_by_label("Episode id").fill("9x")
    expect(opened.locator("#episode")).to_contain_text("--show 9x")


def test_arrow_keys_move_through_the_list_and_every_control_keeps_the_focus(opened):
    rows(opened).first.focus()
    opened.keyboard.press("ArrowDown")
    expect(rows(opened).nth(1)).to_be_focused()
    expect(opened.locator("#episode h3")).to_contain_text(rows(opened).nth(1).inner_text())
    opened.keyboard.press("End")
    expect(rows(opened).nth(LISTED - 1)).to_be_focused()
    expect(rows(opened).last).to_be_in_viewport()
    opened.keyboard.press("Home")
    opened.keyboard.press("Tab")
    expect(opened.get_by_label("Previous step")).to_be_focused()
    for control in (*opened.locator("#filters select").all(), opened.locator("#tabs button")):
        control.focus()
        opened.keyboard.press("ArrowDown" if control.locator("option").count() else "Enter")
        expect(control).to_be_focused()


def test_a_reload_or_a_link_opens_the_same_episode(opened, both):
    switch(opened, 1)
    opened.get_by_label("Outcome").select_option("wrong direction")
    rows(opened).nth(20).click()
    opened.keyboard.press("ArrowRight")
    before, link = opened.locator("#episodes").inner_text(), opened.url
    opened.reload()
    assert opened.locator("#episodes").inner_text() == before
    expect(opened.locator("#episode h3")).to_be_in_viewport()
    opened.goto(f"{both.as_uri()}#tab=gone&source=gone&episode=gone&step=-4&outcome=gone&differ=gone")
    expect(opened.locator("#episode")).to_contain_text("This report does not list gone.")
    expect(opened.locator("#matching")).to_have_text(f"{LISTED} of {LISTED}")
    opened.goto(link)
    expect(opened.locator("#episodes")).to_have_text(before, use_inner_text=True)
