"""An instruction of 230,000 characters slows no page, picture or plot."""

import time

import numpy as np
import pytest
from playwright.sync_api import expect
from tests.reports import content, report
from tests.tiny import run_config

from gela_envs.language.vocabulary import SPECIAL_TOKENS, TURN_BREAK, Vocabulary
from gela_envs.pictures import panels
from gela_tools.plots import sunburst
from gela_tools.report.instructions import excerpt
from gela_training import ValidationConfig, train

LENGTH = 230_000
TEXTS = {
    "phrases": "go to the towel, " * (LENGTH // 17),
    "one word": "x" * LENGTH,
    "hyphens": "a-" * (LENGTH // 2),
    "spaces": "go to the" + " " * LENGTH + "towel",
}


@pytest.mark.slow
def test_a_report_shows_their_beginnings_and_the_phrases_that_are_read(toy, tmp_path, page):
    toy.r2r("val_unseen", [toy.path(3, "ABCD", instructions=list(TEXTS.values()))])
    places = {name: str(path) for name, path in toy.options.items()}
    train(run_config(imitation=1, validation=ValidationConfig("val_seen"), **places), tmp_path / "run")
    began = time.process_time()
    path = report(tmp_path / "report.html", tmp_path / "run", "--split", "val_unseen")
    assert time.process_time() - began < 25
    episodes = {each["id"]: each for each in content(path)["sections"][0]["entries"][0]["episodes"]}
    assert max(len(each["text"]) for each in episodes.values()) < LENGTH / 20
    assert [episodes["3_0"]["text"][start:end] for start, end in episodes["3_0"]["phrases"]] == ["towel"] * 12
    page.goto(path.as_uri())
    expect(page.locator("#words")).to_contain_text("characters are not shown")


@pytest.mark.parametrize("keeps_end", [False, True])
def test_a_place_in_the_instruction_is_found_in_its_excerpt(keeps_end):
    text = " ".join(map(str, range(50_000)))
    page = excerpt(text, keeps_end)
    assert page.shown[page.start + page.shift : page.end + page.shift] == text[page.start : page.end]
    assert (page.end == len(text), page.start == 0) == (keeps_end, not keeps_end)


@pytest.mark.parametrize("name", TEXTS)
def test_a_videos_captions_take_no_longer_for_it(name):
    began = time.process_time()
    frames = [panels.captioned([np.zeros((8, 640, 3), np.uint8)], "", TEXTS[name]) for _ in range(100)]
    assert time.process_time() - began < 3
    assert len(np.unique(frames[0][8:])) > 3  # there is ink on the paper


def test_a_sunburst_draws_the_beginning_of_a_long_word():
    assert len(sunburst([TEXTS["one word"]])) < LENGTH / 10


def test_a_dialogs_tokens_each_have_their_characters():
    vocabulary, text = Vocabulary((*SPECIAL_TOKENS, "go", "left")), f"go left{TURN_BREAK}left"
    assert [text[start:end] for start, end in vocabulary.spans(text)] == ["", "go", "left", "", "left", ""]
