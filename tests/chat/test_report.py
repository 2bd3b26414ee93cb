"""A report of a language model's result file."""

import json

import pytest
from playwright.sync_api import expect
from tests.chat_server import text_of, three_moves
from tests.reports import content, report

from gela_envs.contracts.transcripts import read_transcript

pytestmark = pytest.mark.slow
MARKUP = "</script><img src=x onerror=alert(1)> <b>é</b>\n"


def episodes_in(path):
    return content(path)["sections"][0]["entries"][0]["episodes"]


def test_each_step_shows_its_prompt_and_answer_as_text(chat, server, page, tmp_path):
    def reply(request):
        lost = text_of(request["messages"][0]).count("At place") == 3
        return MARKUP + ("" if lost else three_moves(request))

    server.reply = reply
    assert chat("--wrappers", "map-moves", "--retries", 1)[0] == 0
    page.goto((path := report(tmp_path / "page.html", tmp_path / "walks.json", "--pictured", 0)).as_uri())
    expect(page.locator(".model")).to_contain_text("some/model. Of 20 answers in 16 steps, 8 named no legal action")

    episode = next(each for each in episodes_in(path) if any("passing" in step for step in each["steps"]))
    page.locator("#list button", has_text=episode["id"]).click()
    turns = read_transcript(tmp_path / "walks.chat.jsonl")[1][episode["id"]].turns
    for number, step in enumerate(episode["steps"]):
        page.locator("#slider").fill(str(number))
        said = [] if "passing" in step else turns.pop(0).exchanges
        assert page.locator("#chat pre").all_text_contents() == [
            text for each in said for text in (each.prompt, each.answer)
        ]
    assert (turns, said[-1].answer, page.locator("#chat b, #chat img").count()) == ([], MARKUP, 0)
    expect(page.locator("#chat")).to_contain_text("the agent was stopped here")


@pytest.mark.parametrize("task", ["reverie", "rxr", "aerial"])
def test_other_tasks_steps_have_their_own_turns(chat, server, tmp_path, task):
    server.reply = lambda request: "1" if "stop: 1." not in text_of(request["messages"][0]) else "0"
    split = f"{'short_' * (task == 'aerial')}val_seen@2"
    assert chat("--task", task, "--max-steps", 3, split=split)[0] == 0
    path = report(tmp_path / "page.html", tmp_path / "walks.json", "--pictured", 0, "--split", split)
    for episode in episodes_in(path):
        prompts = [step["turn"]["exchanges"][0]["prompt"] for step in episode["steps"]]
        assert [each.partition("stop: ")[2][0] for each in prompts] == ["3", "2", "1"]
        assert episode["ending"] == "stopped"


def test_prompts_that_do_not_fit_or_belong_to_other_routes_are_left_out(chat, tmp_path, monkeypatch, caplog):
    assert chat()[0] == 0
    walks = json.loads((results := tmp_path / "walks.json").read_text())
    monkeypatch.setattr("gela_tools.report.chat._ROOM", 0)
    path = report(tmp_path / "page.html", results, "--pictured", 0, "--show", walks[2]["instr_id"])
    assert [(each["chat"], "turn" in each["steps"][0]) for each in episodes_in(path)] == [
        (True, True),
        *[(False, False)] * 3,
    ]
    walks[0]["trajectory"].pop()
    results.write_text(json.dumps(walks))
    assert content(report(path, results, "--pictured", 0))["sections"][0]["models"] == []
    assert "has other routes" in caplog.text
