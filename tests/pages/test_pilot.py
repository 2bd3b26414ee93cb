import json
import re
import threading
import time
import urllib.error
import urllib.request
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from tests.city import city_methods, episode, serving, write_split
from tests.processes import server
from tests.tiny import flight_config

from gela_envs.aerial.dataset import AerialDataset
from gela_sim_bridge.pose import Pose
from gela_training import train
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run

pytestmark = pytest.mark.slow

KEYS = ["x", "w", "ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "a", "d"]
SPLIT, EPISODES = "short_val_unseen", ["short_val_unseen-201-0_0", "short_val_unseen-202-0_0"]
PILOT = ["pilot", "--split", SPLIT, "--port", "0", "--episodes", *EPISODES, "--out"]


def test_an_episode_is_flown_to_success_by_keys_then_scored_and_learnt_from(gela, page, tmp_path):
    dataset, out = AerialDataset(None, SPLIT), tmp_path / "my flights"
    actions = dataset.flight(dataset.find(EPISODES[0])).actions.tolist()
    with server(*PILOT, out) as (_, address):
        page.goto(address)
        expect(page.locator("#instruction")).to_have_text(dataset.texts[dataset.find(EPISODES[0])], timeout=60_000)
        for step, action in enumerate(actions):
            if step == 5:
                page.reload()
            expect(page.locator("#progress")).to_contain_text(f"step {step} of")
            page.keyboard.press(KEYS[action])
        expect(page.get_by_role("heading", name="Success")).to_be_visible()
        page.keyboard.press("x")  # it must not stop the next episode
        page.reload()
        expect(page.get_by_role("heading", name="Success")).to_be_visible()
        assert gela(*PILOT, out)[0] == 2
    with server(*PILOT, out) as (process, address):  # after a kill, the first episode is not offered again
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(address)
        expect(page.locator("#progress")).to_contain_text("Episode 2 of 2", timeout=60_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_role("button", name="STOP").click()
        expect(page.get_by_text("That was the last one.")).to_be_visible()
        assert (process.wait(30), process.stdout.read().startswith("1 of 2 flights succeeded")) == (0, True)

    scores = json.loads(
        gela("score", out / "results.json", "--task", "aerial", "--split", SPLIT, "--partial", "--json")[1]
    )
    assert (scores["episodes"], scores["sr"]) == (2, 0.5)
    config = flight_config(dagger=1, data=str(out))
    train(
        replace(config, split="train", max_steps=None, validation=replace(config.validation, split="train")),
        tmp_path / "run",
    )
    assert TrajectoryStore(Run(tmp_path / "run").store)[0].actions.tolist() == actions


def test_a_pilot_changes_scene_in_one_folder_and_an_old_tab_does_nothing(page, tmp_path):
    start = Pose(900, 900, -6, 0)
    flights = [episode(name, [1], start, scene, goals=None, reference_path=None) for name, scene in ("A1", "B1", "C2")]
    data = write_split(
        tmp_path / "data", [each | {"instruction": {"instruction_text": "Land. " * 200}} for each in flights]
    )
    shown, slow = city_methods(1), threading.Event()
    images = shown["simGetImages"]
    shown["simGetImages"] = lambda a, b, c: (time.sleep(1.5 * slow.is_set()), images(a, b, c))[1]
    page.set_viewport_size({"width": 1366, "height": 640})
    with serving(shown) as port:
        flags = ["pilot", "--data", data, "--split", "train", "--simulator", f"airsim://127.0.0.1:{port}"]
        flags += ["--rgb-size", 24, "--depth-size", 32, "--episodes", *"ABC", "--out", tmp_path / "out", "--port"]
        with server(*flags, 0) as (_, address):
            page.goto(address)
            expect(page.get_by_role("button", name="STOP")).to_be_in_viewport(ratio=1, timeout=60_000)
            expect(page.locator("#ground")).to_be_empty()
            slow.set()
            page.keyboard.press("ArrowDown")
            expect(page.locator("#waiting")).to_be_visible()
            slow.clear()
            expect(page.locator("#ground")).to_contain_text(re.compile(r"is (3\.[89]|4\.[0-2]) m below"))
            page.dispatch_event("body", "keydown", {"key": "ч", "code": "KeyX"})
            expect(page.locator("#ending")).to_contain_text("Not scored")
        flags.append(address.strip("/").rpartition(":")[2])
        with server(*flags) as (process, _), page.context.browser.new_page() as other:
            other.goto(address)
            for step in range(2):  # as many views as the old tab has seen
                expect(other.locator("#progress")).to_contain_text(f"step {step} of", timeout=60_000)
                other.keyboard.press("ArrowUp")
            expect(other.locator("#progress")).to_contain_text("step 2 of")
            page.get_by_role("button", name="Next episode").click()
            expect(page.locator("#progress")).to_contain_text("B · step 2 of")
            page.keyboard.press("x")
            expect(page.locator("#ending")).to_contain_text("start the simulator with another scene (2)")
            assert process.wait(30) == 0
        shown.update(city_methods(2))
        with server(*flags) as (process, _):
            page.reload()
            expect(page.locator("#progress")).to_contain_text("Episode 3 of 3", timeout=60_000)
            page.keyboard.press("x")
            assert (process.wait(30), process.stdout.read().startswith("3 flights. Not scored")) == (0, True)


def test_only_its_own_page_is_answered_and_a_press_counts_once(tmp_path):
    def ask(route, body, **headers):
        request = urllib.request.Request(address + route, body, {"Content-Type": "application/json"} | headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as refusal:
            return refusal.code

    with server(*PILOT, tmp_path) as (_, address):
        climb = json.dumps({"turn": ask("look", b"{}")["turn"], "action": 4}).encode()
        strangers = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Host": "rebound.invalid"}]
        strangers += [{"Sec-Fetch-Site": "cross-site"}, {"Content-Type": "text/plain"}]
        assert {ask("press", climb, **headers) for headers in strangers} == {403}
        assert ask("", None, Host="rebound.invalid") == 403
        assert [ask("press", body) for body in (b"{", b'{"turn": 1, "action": 8}', b"[" * 50_000)] == [400] * 3
        assert (ask("press", b"", **{"Content-Length": "70000"}), ask("../etc", b"{}")) == (413, 404)
        assert [ask("press", climb)["steps"] for _ in range(2)] == [1, 1]
