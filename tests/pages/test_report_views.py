"""What a report draws of a step: panoramas, markers, attention, boxes and bars."""

import re
from itertools import combinations
from math import dist

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect
from tests.reports import content, report, walks
from tests.tiny import DUET, run_config, world_and_policy

from gela_agent import save_policy
from gela_agent.grounding.attention import phrase_attention
from gela_training import PretrainConfig, train

pytestmark = pytest.mark.slow
FIRST_PEAK = 14  # a view on the horizon
BOX = (1.25, 0.4, 0.2, 0.1)  # as the box head gives it: 45° to the right and 18° up, and 36° by 18° in size


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pretraining = PretrainConfig(steps=2, batch_size=4, validation_samples=4, mrc=0)
    folder = tmp_path_factory.mktemp("runs") / "a_grounded_policy_with_a_long_name"
    train(run_config(imitation=2, split="val_seen", pretrain=pretraining), folder)
    return folder


@pytest.fixture(scope="module")
def known(run):
    """A report in which each phrase peaks at the next view: the first one sharply, and the others barely."""

    def planted(*arguments):
        found = phrase_attention(*arguments)
        heat = np.ones_like(found.heat)
        for phrase in range(heat.shape[1]):
            heat[:, phrase, FIRST_PEAK + phrase] = 1.1 if phrase else 35
        return found._replace(heat=heat / heat.sum(axis=2, keepdims=True), boxes=np.full_like(found.boxes, BOX))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gela_tools.report.instructions.phrase_attention", planted)
        return report(run.with_name("known.html"), run, "--split", "val_unseen@20", "--episodes", 3)


def in_view(page, selector):
    """The centre and size of each such mark in the panorama, in degrees to the right and up from the heading."""
    view = page.get_by_label("The view").bounding_box()
    degree, middle = (
        (view["width"] - 2) / 360,
        np.array([view["x"] + view["width"] / 2, view["y"] + view["height"] / 2]),
    )
    script = "all => all.map(one => [one.getBoundingClientRect().toJSON(), one.getBBox().width, one.getBBox().height])"
    marks = [
        (*(np.array([at["x"] + at["width"] / 2, at["y"] + at["height"] / 2]) - middle) / degree * (1, -1), *size)
        for at, *size in page.locator(f"#sight {selector}").evaluate_all(script)
    ]
    return [mark for mark in marks if -180.5 <= mark[0] < 179.5]


def test_each_phrase_has_its_own_peak_outlined_and_flat_attention_is_called_so(page, known):
    page.goto(known.as_uri())
    facing = np.degrees(content(known)["sections"][0]["entries"][0]["episodes"][0]["steps"][0]["heading"])
    for number in (1, 0):
        (phrase := page.locator("#words button").nth(number)).click()
        ((right, up, *_),) = in_view(page, "rect[stroke='#ffd23f']")
        assert ((right + facing) % 360, up) == pytest.approx((30 * (FIRST_PEAK + number - 12), 0), abs=1)
        told = page.inner_text("#sight")
        assert f"The yellow outline is the peak, with {(50.0, 3.0)[number]}%; an even spread would give 2.8%" in told
        assert ("nearly flat" in told) == bool(number)
        expect(phrase).to_be_focused()


def test_a_grounded_policys_box_is_drawn_where_it_is_predicted(page, known):
    page.goto(known.as_uri())
    for _ in range(2):
        (box,) = in_view(page, ".box")
        assert box == pytest.approx((45, 18, 36, 18), abs=1)
        page.keyboard.press("ArrowRight")
    expect(page.locator("#sight")).to_contain_text("predicted box")


def test_a_run_shows_its_own_attention_chances_and_curves_with_their_split(page, run, tmp_path):
    page.goto(report(tmp_path / "report.html", run, "--split", "val_unseen@20", "--episodes", 3).as_uri())
    expect(page.locator("#curves h3").nth(1)).to_have_text("Validation SR on val_seen, at most 8 episodes")
    (entry,) = content(tmp_path / "report.html")["sections"][0]["entries"]
    assert list(entry["charts"][0]["lines"]) == ["pretrain", "imitation"]
    for step in (step for episode in entry["episodes"] for step in episode["steps"]):
        assert step["chances"][str(step["took"])] == max(step["chances"].values())
    first, second = (page.locator("#words button").nth(number) for number in range(2))
    drawn = [(phrase.click(), page.locator("#sight svg").inner_html())[1] for phrase in (first, second)]
    assert drawn[0] != drawn[1]
    assert [part in drawn[0] for part in ('class="box"', 'class="heat"', "data:image")] == [True] * 3


def test_on_a_phone_a_score_is_beside_its_name_and_the_bars_show(page, known):
    page.goto(known.as_uri())
    for width in (390, 320):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".choice .bar").first.locator("..").bounding_box()["width"] >= 48
        (table := page.locator("#scores .wide")).scroll_into_view_if_needed()
        headings, row = page.locator("#scores tr").first.locator("th").all_inner_texts(), page.locator("tr.entry > *")
        for heading, scrolled in (("SR", 0), ("TL", 1000)):
            table.evaluate("(table, left) => table.scrollLeft = left", scrolled)
            expect(row.first).to_be_in_viewport(ratio=0.99)
            expect(row.nth(headings.index(heading))).to_be_in_viewport(ratio=0.99)


def test_markers_hide_neither_each_other_nor_behind_an_edge(toy, page, tmp_path):
    """Five neighbours lie almost in a line ahead, and one straight behind."""
    ahead = {name: (0.02 * number, 2 + number, 0) for number, name in enumerate("BCDEF")}
    toy.building("line", {"A": (0, 0, 0), "G": (0, -2, 0)} | ahead, [f"A{name}" for name in "BCDEFG"])
    toy.r2r("val_seen", [toy.path(0, "AB")])
    page.goto(report(tmp_path / "report.html", toy.write("a.json", walks("AB")), "--data", toy.root).as_uri())
    markers = in_view(page, "circle")
    assert min(dist(one[:2], other[:2]) - one[2] for one, other in combinations(markers, 2)) > 0
    assert [abs(right) + width / 2 < 180 for right, _, width, _ in markers] == [True] * 6
    expect(page.locator("#sight")).to_contain_text("make the report again with --scans")


def test_real_panoramas_come_from_the_scans_and_turn_with_the_agent(toy, page, tmp_path):
    """Face 5 of these skyboxes looks north and is red, and face 4 looks east and is green. B's are darker than A's."""
    (folder := tmp_path / "scans/line/matterport_skybox_images").mkdir(parents=True)
    for viewpoint in "ABCDE":
        strip = np.zeros((32, 6 * 32, 3), np.uint8)
        strip[:, 5 * 32 :, 2] = strip[:, 4 * 32 : 5 * 32, 1] = 240 if viewpoint == "A" else 120
        cv2.imwrite(str(folder / f"{viewpoint}_skybox_small.jpg"), strip)
    toy.r2r("val_seen", [toy.path(0, "ABCD")])
    flags = ["--data", toy.root, "--scans", tmp_path / "scans"]
    page.goto(report(tmp_path / "report.html", toy.write("a.json", walks("ABC")), *flags).as_uri())

    def seen(*degrees_right):
        picture = cv2.imdecode(np.frombuffer(page.get_by_label("The view").screenshot(), np.uint8), cv2.IMREAD_COLOR)
        row = picture[len(picture) // 3, :, ::-1]
        return row[[len(row) * (180 + each) // 360 for each in degrees_right]]

    assert seen(-90, 0, 90) == pytest.approx(np.array([(0, 0, 0), (240, 0, 0), (0, 240, 0)]), abs=12)
    page.keyboard.press("ArrowRight")
    assert seen(-90, 0, 90) == pytest.approx(np.array([(120, 0, 0), (0, 120, 0), (0, 0, 0)]), abs=12)


def test_a_map_policys_map_and_far_moves_are_drawn(page, tmp_path):
    save_policy(world_and_policy(DUET, kind="map")[1], checkpoint := tmp_path / "map.safetensors")
    path = report(tmp_path / "map.html", checkpoint, "--split", "val_unseen@12", "--pictured", 12)
    (section,) = content(path)["sections"]
    episode = next(each for each in section["entries"][0]["episodes"] if {"passing": True} in each["steps"])
    steps, route, edges = episode["steps"], episode["route"], section["maps"][episode["scene"]]["edges"]
    at = steps.index({"passing": True}) - 1
    arrival = next(index for index in range(at + 1, len(steps)) if "took" in steps[index])
    assert (len(steps), steps[at]["took"], steps[arrival]["decision"]) == (len(route), route[arrival], at + 1)
    page.goto(f"{path.as_uri()}#episode={episode['id']}&step={at}")
    visited = set(route[: at + 1])
    expect(page.locator("#map .visited")).to_have_count(len(visited))
    expect(page.locator("#map .frontier")).to_have_count(
        len({node for edge in edges if visited & {*edge} for node in edge} - visited)
    )
    expect(page.locator(".choice", has_text="taken")).to_contain_text(re.compile(r"(far|back), \d+ m"))
    expect(page.locator("#attention")).to_be_visible()
    page.get_by_label("Next step").click()
    expect(page.locator("#sight")).to_contain_text("decides nothing here")
    expect(page.locator("#attention")).to_have_count(0)
