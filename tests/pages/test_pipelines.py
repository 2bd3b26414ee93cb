"""The two papers' ways to a dataset, by the commands of docs/datasets.md."""

import json
import re
import shlex
import signal
import time
from contextlib import closing
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect
from tests.city import city_methods, episode, serving, write_split
from tests.processes import GELA, running, server, wait_for

from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.houses.scenery import house_panoramas
from gela_envs.indoor.tasks.r2r import R2R
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.pose import Pose

DOCS = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text()
DESCRIPTION = "Fly ahead over <b>roofs</b>. Turn left at the red tower. Stop above the park."
BRIEF = ["--envs", "0", "--stop-after", "2"]


def documented(start):
    (line,) = re.findall(rf"^gela ({start} .*?)(?: +#.*)?$", DOCS, re.MULTILINE)
    return shlex.split(line)


@pytest.fixture
def succeeds(gela, tmp_path, monkeypatch):
    def run(*arguments):
        code, printed, errors = gela(*arguments)
        assert code == 0, errors
        return printed + errors

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.slow
def test_record_instruct_split_train_evaluate(succeeds, gela, page):
    recording, pose = Path("take-1.tsv"), Pose(0, 0, -70, 0)
    with serving(city_methods(201)) as port, closing(AirSimClient("127.0.0.1", port)) as pilot:
        pilot.set_pose("", pose)
        with running(*GELA, *documented("data record"), "--simulator", f"airsim://127.0.0.1:{port}") as recorder:
            wait_for(lambda: recording.exists() and recording.read_text().count("\n") > 1)
            for step in range(60):
                pilot.set_pose("", pose := pose.moved(1, turn_rad=-np.pi / 3 * (step == 30)))
                wait_for(lambda rows=recording.read_text().count("\n"): recording.read_text().count("\n") > rows)  # noqa: B008
            time.sleep(0.1)
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(30) == 0
    assert "16 moves" in succeeds(*documented("data discretise"))
    plot, lines = ElementTree.parse("flights/take-1.svg"), product(("recording", "actions"), ("above", "side"))
    assert all("L" in plot.find(f".//*[@id='{path}-{view}']/{{*}}path").get("d") for path, view in lines)
    assert gela(*documented("data discretise"))[0] == 2
    for number, scene in enumerate((201, 202, 203)):
        succeeds(*documented("data discretise"), "--scene", scene, "--name", f"<i>{number}")
    Path("low.tsv").write_text(recording.read_text().replace("-70.0", "1.0"))
    assert "collides at step" in gela("data", "discretise", "low.tsv", "--out", "flights")[2]

    with server(*documented("data instruct"), "--each", "1", "--port", "0") as (process, address):
        page.goto(address)
        page.get_by_role("button", name="Play").click()
        expect(page.locator("#place")).to_have_text(re.compile("^[2-9] / 16"), timeout=30_000)
        page.get_by_label("Description").fill("Go on. Turn left.")
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("#problems li")).to_have_count(1)
        page.reload()
        expect(page.get_by_label("Description")).to_have_value("Go on. Turn left.")
        for left in (4, 3, 2, 1):
            expect(page.locator("#progress")).to_contain_text(f"{left} to write")
            page.get_by_label("Description").fill(DESCRIPTION)
            page.get_by_role("button", name="Submit").click()
        expect(page.get_by_text("Every flight is described.")).to_be_visible()
        assert process.wait(30) == 0

    succeeds(*documented("data split"))
    succeeds(*documented("data validate --task aerial"))
    succeeds(*documented("train aerial-cpu"), *BRIEF)
    assert json.loads(succeeds(*documented("eval"), "--max-steps", "5", "--json"))["episodes"] == 1


def phrase(label, text, words):
    start = text.index(words)
    return {"type": "labels", "value": {"start": start, "end": start + len(words), "text": words, "labels": [label]}}


def box(label, x, y=40, width=10, height=20):
    return {
        "type": "rectanglelabels",
        "value": {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [label]},
    }


@pytest.mark.slow
def test_export_import_pretrain(succeeds):
    succeeds(*documented("data houses"))
    dataset = R2R.read_split(None, "val_unseen")
    name = dataset.ids[next(each for each in range(900) if dataset.building_of(each).scan == "house-100")]
    chunks = {"new_instructions": "[[['go', 'on'], ['then', 'wait']]]", "chunk_view": [[[1, 2], [2, 9]]]}
    Path("parts.json").write_text(json.dumps([{"path_id": name.rpartition("_")[0], **chunks}]))
    succeeds(*documented("data export-tasks"), "--width", "128", "--sub-instructions", "parts.json")
    tasks = json.loads(Path("studio/tasks.json").read_text())
    assert [each["data"]["hint"].partition(". ")[2] for each in tasks[:3]] == [
        "go on",
        "go on / then wait",
        "then wait",
    ]
    variables = {each.get("value") for each in ElementTree.parse("studio/config.xml").iter()}
    assert {"$image", "$text", "$hint"} <= variables

    first, text = tasks[0]["data"], tasks[0]["data"]["text"]
    picture = cv2.imread("studio/" + first["image"].partition("=")[2])[..., ::-1].astype(int)
    truth = house_panoramas("house-100", 128)[dataset.episodes.references.row(dataset.find(name))[0]]
    assert np.median(np.abs(picture - np.roll(truth, -round(first["left_heading_rad"] / np.pi * 64), axis=1))) < 8

    words = re.search(r"the \w+ (\w+)", text)
    whole, noun = words[0], " " + words[1]
    regions = [
        [phrase("1", text, whole + " " * (text[words.end()] == " ")), box("1", 45)],
        [phrase("1", text, whole)],
        [phrase("1", text, whole), box("1", 10), box("1", 60)],
        [phrase("1", text, noun), box("1", 10)],
        [phrase("1", text, whole), box("1", 10), phrase("2", text, text.split()[0]), box("2", 10.1)],
    ]
    exported = [{"id": 1, "data": first, "annotations": [{"result": each, "was_cancelled": False}]} for each in regions]
    Path("export.json").write_text(json.dumps([*exported, {"data": first, "annotations": []}]))
    said = succeeds(*documented("data import-labels"))
    assert re.findall(r"record (\d), \d: (\w+)", said) == [
        ("2", "alignment"),
        ("3", "unique"),
        ("4", "free"),
        *[("5", "text")] * 2,
    ]
    line = json.loads(Path("labels/val_unseen_gel.jsonl").read_text())
    ((((x1, y1, x2, y2),),),) = line["landmark_bbox_coords"]
    ahead = line["abs_pos_angles"][0][0] / np.pi  # the box was round the arrow
    assert (x1, y1, x2, y2) == pytest.approx(((ahead - 0.1) % 2, 0.4, (ahead + 0.1) % 2, 0.6), abs=1e-3)
    assert line["text_spans"] == [[whole]]
    succeeds(
        *documented("train houses-grounded"),
        *BRIEF,
        "--validation.episodes",
        "900",
        "--pretrain.validation-samples",
        "4",
    )


@pytest.mark.slow
def test_stats_of_real_r2r_are_the_known_counts(succeeds, real_data):
    found = json.loads(succeeds("data", "stats", "--task", "r2r", "--data", real_data, "--json", "--sunburst", "a.svg"))
    counts = {split: [each[name] for name in ("scenes", "paths", "instructions")] for split, each in found.items()}
    known = {"train": [61, 4675, 14039], "val_seen": [56, 340, 1021], "val_unseen": [11, 783, 2349]}
    assert counts == known | {"test": [18, 1391, 4173]}
    assert (found["train"]["steps"]["min"], found["train"]["steps"]["max"], "steps" in found["test"]) == (4, 7, False)
    assert found["train"]["length_m"]["mean"] == pytest.approx(9.9, abs=0.05)
    assert ElementTree.parse("a.svg").find(".//{*}title").text.startswith("walk: ")


def test_stats_count_actions_and_labels(succeeds, toy):
    write_split(Path("air"), [episode("a", [1, 1, 4]), episode("b", [1, 1, 4])])
    found = json.loads(succeeds("data", "stats", "--task", "aerial", "--data", "air", "--json"))["train"]
    assert (found["paths"], found["instructions"], found["length_m"]["max"], found["actions"]["forward"]) == (
        1,
        2,
        12,
        0.5,
    )
    printed = succeeds("data", "stats", "--task", "r2r", "--data", toy.root, "--splits", "val_seen")
    assert "ahead 25.0%, right 25.0%, back 0.0%, left 25.0%, stop 25.0%" in printed  # D, C, B, E, from facing north
    lines = (built_in_root() / "R2R/annotations/pretrain/val_seen_gel.jsonl").read_text().splitlines()
    phrases = sum(len(spans) for line in lines for spans in json.loads(line)["text_spans"])
    assert f"{phrases:,} phrases" in succeeds("data", "stats", "--task", "r2r", "--splits", "val_seen")


def test_validate_finds_every_splits_faults(gela, tmp_path):
    write_split(tmp_path, [episode("a", [1])])
    write_split(tmp_path, [episode("b", [1, 1], actions=[1, 2, 0])], "val_seen")
    write_split(tmp_path, [episode("c", [1])], "val_unseen")
    code, printed, _ = gela("data", "validate", "--task", "aerial", "--data", tmp_path)
    assert (code, "episode b: action 1 does not lead" in printed, "scene 5 is in train too" in printed) == (
        1,
        True,
        True,
    )
