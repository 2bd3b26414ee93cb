"""Which answers and episodes a later command may use again."""

import json
import shutil

import pytest
from tests.chat_server import Reply, completion, three_moves

from gela_agent import ChatAgent
from gela_core import PolicyFault
from gela_training import evaluate

STOPPED_EARLY = ("--budget-tokens", 600, "--agents", 1)  # after one episode of four steps, and half of the next


def figures(ran):
    code, printed, errors = ran
    assert code == 0, errors
    return json.loads(printed)["chat"]


def remove_answers(folder):
    for path in folder.rglob("*.json"):
        path.unlink()


@pytest.mark.parametrize(
    ("first", "change", "second"),
    [
        ("old", None, "new"),
        (None, None, "new"),
        ("old", None, None),
        (None, None, "none"),
        ("none", None, "none"),
        ("old", shutil.rmtree, "old"),
        ("old", remove_answers, "old"),
    ],
)
def test_with_other_answers_a_stopped_evaluation_starts_afresh(
    chat, server, tmp_path, monkeypatch, first, change, second
):
    monkeypatch.chdir(tmp_path)
    assert chat(*STOPPED_EARLY, cache=first)[0] == 1
    if change:
        change(tmp_path / first)
    server.reply = lambda _: "Action: 0"
    assert figures(chat("--json", cache=second))["steps"] == 4
    assert not list(tmp_path.glob("*.unfinished"))


def test_with_a_cache_that_has_moved_it_goes_on(chat, server, tmp_path, caplog):
    assert chat(*STOPPED_EARLY)[0] == 1
    moved = (tmp_path / "answers").rename(tmp_path / "moved")
    assert (chat(cache=moved)[0], len(server.requests)) == (0, 16)
    assert "1 of the 4 episodes were finished" in caplog.text


def test_by_default_answers_last_as_long_as_their_evaluation(chat, server, tmp_path):
    assert chat(*STOPPED_EARLY, cache=None)[0] == 1
    assert figures(chat("--json", "--max-steps", 15, "--seed", 1, cache=None))["paid_tokens"] == 16 * 110
    assert figures(chat("--json", cache=None))["paid_tokens"] == 10 * 110
    assert sorted(path.name for path in tmp_path.iterdir()) == ["walks.chat.jsonl", "walks.json"]
    server.reply = lambda _: "Action: 0"
    assert figures(chat("--json", cache=None))["steps"] == 4


def test_in_python_too(server, tmp_path):
    def steps(agent, **more):
        return [len(each.transcript) for each in evaluate(agent, "r2r", "val_seen@2", agents=1, **more).trajectories]

    agent = ChatAgent("any", server.url)
    assert steps(agent) == [4, 4]
    with pytest.raises(PolicyFault):
        steps(ChatAgent("any", server.url, cache=tmp_path / "old", budget_tokens=600), journal=tmp_path)
    server.reply = lambda _: "Action: 0"
    assert steps(agent) == steps(ChatAgent("any", server.url)) == [1, 1]
    assert steps(ChatAgent("any", server.url, cache=tmp_path / "new"), journal=tmp_path) == [1, 1]


def test_python_goes_on_with_the_commands_answers_and_clears_them_up(chat, server, tmp_path):
    assert chat(*STOPPED_EARLY, cache=None)[0] == 1
    agent = ChatAgent("some/model", server.url)
    result = evaluate(agent, "r2r", "val_seen@4", journal=tmp_path / "walks.json.unfinished")
    assert agent.paid_tokens == 10 * 110
    result.discard_journal()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("cache", [None, "answers"])
def test_two_models_that_the_server_tells_apart_are_not_mixed(chat, server, tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    server.reply = lambda request: completion(three_moves(request), model="first")
    assert chat("--budget-tokens", 400, "--agents", 1, cache=cache)[0] == 1  # just as an episode ends
    server.reply = lambda _: completion("Action: 0", model="second")
    code, _, errors = chat(cache=cache)
    assert (code, "'second'" in errors, "'first'" in errors) == (2, True, True)
    shutil.rmtree(errors.partition("or delete ")[2].partition(". If")[0])
    assert figures(chat("--json", cache=cache))["steps"] == 4


@pytest.mark.parametrize(
    "blank",
    [
        completion(None),
        completion(" \n"),
        Reply(200, {"choices": [], "usage": {"prompt_tokens": 110}}),
        Reply(200, {"choices": None, "usage": {"total_tokens": 110}}),
        Reply(200, {"choices": [{"message": None}], "usage": {"prompt_tokens": 110}}),
    ],
)
def test_replies_without_text_are_counted_and_not_kept(chat, server, blank):
    server.reply = lambda _: blank
    first = figures(chat("--json", split="val_seen@1"))
    assert (first["illegal_answers"], first["paid_tokens"]) == (3, 330)
    assert all(message["content"].strip() for message in server.requests[-1]["messages"])
    server.reply = three_moves
    assert figures(chat("--json", split="val_seen@1"))["illegal_answers"] == 0


def test_an_empty_answer_that_the_next_try_made_up_for_is_not_paid_for_again(chat, server):
    server.reply = lambda request: "Action: 0" if request["messages"][1:] else ""
    first = figures(chat("--json", split="val_seen@1"))
    assert figures(chat("--json", split="val_seen@1")) == first | {"illegal_answers": 1, "paid_tokens": 0}


def test_a_cache_of_version_1_is_used_except_for_its_empty_and_cut_answers(chat, server, tmp_path):
    server.reply = lambda _: "Action: 0"
    assert chat()[0] == 0
    next((tmp_path / "answers").glob("*.origin")).unlink()
    old = [("Action: 0", False), ("Action: 0", False), ("", False), ("Let me see", True)]
    for path, (text, cut_short) in zip((tmp_path / "answers").glob("*/*.json"), old, strict=True):
        counts = {"prompt_tokens": 100, "answer_tokens": 10}
        path.write_text(json.dumps({"text": text, "cut_short": cut_short, "version": 1, **counts}))
    again = figures(chat("--json"))
    assert (again["illegal_answers"], again["paid_tokens"]) == (0, 2 * 110)
