"""A language model's evaluation, and the teacher's conversations, against a server that a test scripts."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from base64 import b64decode
from itertools import count

import cv2
import numpy as np
import pytest
from tests.chat_server import completion, text_of, three_moves

from gela_agent import ChatAgent
from gela_envs import InputError
from gela_envs.contracts.transcripts import read_transcript
from gela_training import evaluate

TASKS = ["r2r", "cvdn", "reverie", "r4r", "rxr", "r2r --wrappers map-moves", "reverie --wrappers map-moves"]
TASKS += ["aerial --rgb-size 32 --depth-size 32"]


@pytest.mark.matrix
@pytest.mark.parametrize("task", TASKS)
def test_a_model_that_has_learnt_the_export_by_heart_scores_as_the_teacher(gela, chat, server, tmp_path, task):
    (prompt := tmp_path / "mine.txt").write_text("$instruction $history $surroundings $choices, after $previous_answer")
    split = f"{'short_' * task.startswith('aerial')}val_seen@2"
    where = ["--task", *task.split(), "--split", split]
    code, printed, _ = gela("data", "export-chat", *where, "--prompt", prompt, "--out", tmp_path / "chat.jsonl")
    lines = [json.loads(line)["messages"] for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    assert (code, f"{len(lines)} steps of 2 episodes" in printed) == (0, True)

    learnt = {json.dumps([question], sort_keys=True): answer["content"] for question, answer in lines}
    server.reply = lambda request: learnt.get(json.dumps(request["messages"], sort_keys=True), "never seen")
    scores = json.loads(chat("--task", *task.split(), "--prompt", prompt, "--json", split=split)[1])
    steps = len(lines)
    assert scores.pop("chat") == {
        **{"steps": steps, "answers": steps, "illegal_answers": 0, "episodes_given_up": 0},
        **{"prompt_tokens": 100 * steps, "answer_tokens": 10 * steps, "paid_tokens": 110 * steps},
    }
    assert scores == json.loads(gela("eval", "teacher", *where, "--json")[1])
    assert scores["sr"] == 1


def test_a_drones_frame_goes_with_the_prompt_unless_it_is_left_out(chat, server):
    flight = ["--task", "aerial", "--rgb-size", 48, "--max-steps", 1]
    assert chat(*flight, split="short_val_seen@1")[0] == chat(*flight, "--no-frames", split="short_val_seen@1")[0] == 0
    (picture, words), alone = (each["messages"][0]["content"] for each in server.requests)
    jpeg = b64decode(picture["image_url"]["url"].removeprefix("data:image/jpeg;base64,"))
    frame = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert (frame.shape, words["text"]) == ((48, 48, 3), alone)
    assert frame.std() > 5


@pytest.mark.parametrize(("flags", "limit"), [([], 8), (["--agents", 3], 3)])
def test_episodes_run_at_once_up_to_the_limit(chat, server, flags, limit):
    together, inside, peaks = threading.Barrier(limit, timeout=60), set(), []

    def reply(_):
        inside.add(threading.get_ident())
        together.wait()
        time.sleep(0.02)
        peaks.append(len(inside))
        inside.remove(threading.get_ident())
        return "0"

    server.reply = reply
    assert chat(*flags, split=f"val_seen@{2 * limit}")[0] == 0
    assert (max(peaks), len(peaks)) == (limit, 2 * limit)


def test_an_illegal_answer_is_asked_for_again_and_then_counted(chat, server, tmp_path, caplog):
    def reply(request):
        if "At place" in text_of(request["messages"][0]):
            return completion(None, finish="length")
        return {1: "Action: 99", 3: "Action: 1"}[len(request["messages"])]

    server.reply = reply
    code, printed, _ = chat("--request", '{"max_tokens": 8}')
    assert (code, "Of 20 answers in 8 steps, 16 named no legal action, and 4 episodes were" in printed) == (0, True)
    again = next(each["messages"] for each in server.requests if len(each["messages"]) == 3)
    assert (again[1], "numbers: 0, 1" in again[2]["content"]) == ({"role": "assistant", "content": "Action: 99"}, True)
    for said in read_transcript(tmp_path / "walks.chat.jsonl")[1].values():
        assert [(turn.action, turn.legal, len(turn.exchanges)) for turn in said.turns] == [(1, True, 2), (0, False, 3)]
    assert caplog.text.count("cut off") == 1


def test_a_budget_ends_the_command_and_no_answer_is_paid_for_twice(chat, server, tmp_path):
    code, printed, errors = chat("--budget-tokens", 600, "--agents", 1)
    assert (code, printed, len(server.requests)) == (1, "", 6)  # the sixth answer passes 600
    assert "paid for 660 tokens" in errors
    assert "budget of 600 tokens is spent" in errors
    assert not (tmp_path / "walks.json").exists()

    assert json.loads(chat("--json")[1])["chat"]["paid_tokens"] == 110 * 10
    written = (tmp_path / "walks.json").read_bytes(), (tmp_path / "walks.chat.jsonl").read_bytes()
    assert len({json.dumps(each) for each in server.requests}) == len(server.requests) == 16
    assert chat("--budget-tokens", 0)[0] == 0
    next((tmp_path / "answers").glob("*/*.json")).write_text('{"version": 1, "te')
    assert (chat()[0], len(server.requests)) == (0, 17)
    assert written == ((tmp_path / "walks.json").read_bytes(), (tmp_path / "walks.chat.jsonl").read_bytes())


def test_episodes_with_the_same_prompt_share_one_answer(chat, server, tmp_path):
    (tmp_path / "same.txt").write_text("Say something. $previous_answer")
    server.reply = lambda _: completion([{"type": "thinking"}, {"type": "text", "text": "Action: 0"}])
    figures = json.loads(chat("--prompt", tmp_path / "same.txt", "--json")[1])["chat"]
    assert (figures["answers"], figures["illegal_answers"], len(server.requests)) == (4, 0, 1)


def test_other_requests_have_their_own_answers(chat, server):
    server.reply = lambda _: "0"
    changed = ["--request", '{"max_tokens": null, "effort": "low"}']
    for flags in ([], ["--seed", 1], ["--sample"], ["--sample", "--seed", 1], changed, ["--cache", "none"]):
        assert chat(*flags, split="val_seen@1")[0] == 0
    usual = {"model": "some/model", "temperature": 0, "max_tokens": 256}
    assert [{name: each[name] for name in each.keys() - {"messages"}} for each in server.requests] == [
        usual,
        usual | {"temperature": 1, "seed": 0},
        usual | {"temperature": 1, "seed": 1},
        {"model": "some/model", "temperature": 0, "effort": "low"},
        usual,
    ]


def test_a_stopped_evaluation_is_not_continued_with_another_prompt(chat, server, tmp_path):
    assert chat("--budget-tokens", 600, "--agents", 1)[0] == 1
    (tmp_path / "other.txt").write_text("Other: $instruction $history\n$choices")
    assert chat("--prompt", tmp_path / "other.txt")[0] == 0
    said = read_transcript(tmp_path / "walks.chat.jsonl")[1].values()
    assert [each.turns[0].exchanges[0].prompt[:6] for each in said] == ["Other:"] * 4


def test_it_runs_from_python_inside_an_event_loop_and_leaves_no_thread(server, tmp_path):
    async def notebook():
        return evaluate(agent, "r2r", "val_seen@2")

    agent, threads = ChatAgent("any", server.url, cache="none"), set(threading.enumerate())
    for _ in range(2):
        assert [len(each.transcript) for each in asyncio.run(notebook()).trajectories] == [4, 4]
    assert agent.paid_tokens == 16 * 110
    assert not [each for each in set(threading.enumerate()) - threads if "portal" in each.name]
    with pytest.raises(InputError, match="not `envs`"):
        evaluate(agent, "r2r", "val_seen@2", envs=2)


def test_the_agent_needs_no_pytorch():
    script = "import sys; sys.modules['torch'] = None; from gela_agent import ChatAgent; import gela_agent.chat.session"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_folder_of_results_is_compared_without_its_transcripts(gela, chat, server, tmp_path):
    numbers = count()
    server.reply = lambda request: three_moves(request) if next(numbers) < 16 else "0"
    for name in "ab":
        assert chat("--cache", "none", "--out", tmp_path / name / "walks.json")[0] == 0
    assert json.loads(gela("compare", tmp_path / "a", tmp_path / "b", "--json")[1])["tl"]["difference"] < 0
    assert gela("table", *(tmp_path / "b").iterdir())[0] == 0
