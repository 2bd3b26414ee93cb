"""The writer's page, in a browser."""

import json
import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from tests.city import city_methods, serving
from tests.processes import server

from gela_core.files import write_json
from gela_envs.aerial.actions import FORWARD, TURN_LEFT
from gela_sim_bridge.pose import Pose
from gela_tools.flights.drafts import Draft, draft_path, read_drafts

pytestmark = pytest.mark.slow

GOOD = "Fly ahead over the roofs. Turn left at the red tower. Stop above the park."


def add_flight(folder, name, scene=201):
    moves = [FORWARD, *[TURN_LEFT] * 3, FORWARD]
    write_json(draft_path(folder, name), Draft(1, scene, "city", True, Pose(0, 0, -70, 0), moves, (0, 0)))


@contextmanager
def writing(page, folder, *flags, port=0):
    with server("data", "instruct", folder, "--each", "1", "--port", port, *flags) as (process, address):
        page.goto(address)
        yield process, address


def is_on(page, words):
    expect(page.locator("#progress")).to_contain_text(words, timeout=60_000)


def submit(page, text, button="Submit"):
    page.get_by_label("Description").fill(text)
    page.get_by_role("button", name=button).dblclick()


def test_the_folder_may_change_and_a_writer_may_overrule_skip_and_mend(page, tmp_path):
    for name in "abc":
        add_flight(tmp_path, name)
    page.set_viewport_size({"width": 1366, "height": 640})
    with writing(page, tmp_path) as (process, _):
        is_on(page, "a · 3 to write")
        edited = json.loads(draft_path(tmp_path, "a").read_text()) | {"scenario": "port", "note": "mine"}
        write_json(draft_path(tmp_path, "a"), edited)
        draft_path(tmp_path, "b").unlink()
        add_flight(tmp_path, "d")
        draft_path(tmp_path, "half copied").write_text("{")
        submit(page, wrong := GOOD.replace("left", "right"))
        expect(page.locator("#problems")).to_contain_text("Check “Turn right”")
        for control in ("#submit", "#overrule", "#skip", "#play", "#problems"):
            expect(page.locator(control)).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Save it as it is").dblclick()
        is_on(page, "c · 2 to write")
        expect(page.get_by_text("Saved for a.")).to_be_visible()
        expect(page.locator("#problems li")).to_have_count(0)
        saved = json.loads(draft_path(tmp_path, "a").read_text())
        assert (saved["scenario"], saved["note"], saved["instructions"]) == ("port", "mine", [wrong])
        assert "does not turn that way" in saved["overruled"][wrong][0]

        draft_path(tmp_path, "half copied").unlink()
        page.get_by_role("button", name="Skip").click()
        is_on(page, "d · 2 to write")
        page.get_by_text("Saved descriptions").click()
        page.get_by_role("button", name="Mend").click()
        expect(page.get_by_label("Description")).to_have_value(wrong)
        for following in ("d · 2 to write", "c · 1 to write", "Every flight is described"):
            submit(page, GOOD)
            is_on(page, following)
        assert (process.wait(30), "Every flight is described" in process.stdout.read()) == (0, True)
    found = {name: (each.instructions, each.overruled) for name, each in read_drafts(tmp_path).items()}
    assert found == dict.fromkeys("acd", ([GOOD], {}))


def test_writers_get_a_flight_each_and_no_foreign_draft(browser, page, tmp_path):
    for folder in ("one", "two"):
        for name in "ab":
            add_flight(tmp_path / folder, name)
    with writing(page, tmp_path / "one") as (_, address), browser.new_page() as other:
        is_on(page, "a · ")
        page.get_by_label("Description").fill("Half a thought")
        other.goto(address)
        is_on(other, "b · ")
        page.reload()
        expect(page.get_by_label("Description")).to_have_value("Half a thought")
        expect(page.locator("#place")).to_have_text("0 / 5")
    with writing(page, tmp_path / "two", port=address.strip("/").rpartition(":")[2]):
        is_on(page, "a · ")
        expect(page.get_by_label("Description")).to_have_value("")
        expect(page.locator("#place")).to_have_text("0 / 5", timeout=60_000)


def test_it_says_which_scene_to_start_and_then_goes_on(page, tmp_path):
    add_flight(tmp_path, "a", 202)
    add_flight(tmp_path, "b", 201)
    shown = city_methods(201, rgb_size=224, depth_size=256)
    with serving(shown) as port, writing(page, tmp_path, "--simulator", f"airsim://127.0.0.1:{port}"):
        is_on(page, "b · ")
        expect(page.locator("#place")).to_have_text("0 / 5")
        submit(page, GOOD)
        expect(page.locator("#trouble")).to_contain_text("shows scene 201, but the flights are in 202")
        shown.update(city_methods(202, rgb_size=224, depth_size=256))
        page.get_by_role("button", name="Try again").click()
        is_on(page, "a · ")
        expect(page.locator("#frame")).to_have_attribute("src", re.compile("^data:"))
