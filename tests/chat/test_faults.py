"""Servers that fail."""

import json
import os
import signal
import subprocess
import threading
import time
import zlib
from itertools import count

import pytest
from tests.chat_server import Reply, chat_server, completion, three_moves
from tests.processes import GELA, running, wait_for

KEY = "sk-not-a-real-key-0123456789"


@pytest.mark.slow
def test_rate_limits_outages_and_dropped_connections_change_no_result(chat, server):
    expected, numbers = chat("--json", "--cache", "none")[1], count()
    faults = {4: Reply(429), 5: Reply(503), 6: None, 9: Reply(429, "", [("Retry-After", "soon")]), 12: Reply(500)}
    faults |= {14: Reply(200, {"error": {"code": 429}}), 15: completion("", None, "error")}  # as a gateway sends them
    server.reply = lambda request: faults.get(next(numbers), three_moves(request))
    assert chat("--json")[1] == expected
    assert len(server.requests) == 2 * 16 + len(faults)


def test_it_waits_as_long_as_the_server_asks(chat, server):
    times = []
    server.reply = lambda _: times.append(time.monotonic()) or ("0" if times[1:] else Reply(429, "", wait))
    wait = [("Retry-After", "0.3")]
    assert chat(split="val_seen@1")[0] == 0
    assert times[1] - times[0] >= 0.3


@pytest.mark.slow
def test_every_wait_ends_at_the_deadline(chat, server):
    over = threading.Event()
    for reply, cause in {
        (lambda _: Reply(429, "slow down")): "429: 'slow down'",
        (lambda _: Reply(429, "", [("Retry-After", "86400")])): "429",
        (lambda _: over.wait(120) and None): "",
    }.items():
        server.reply = reply
        code, _, errors = chat("--deadline-s", 1, split="val_seen@1")
        assert (code, "no answer within 1 s" in errors, cause in errors) == (1, True, True), errors
    over.set()


@pytest.mark.parametrize(
    ("reply", "code", "advice"),
    [
        (Reply(401), 2, "--key-variable"),
        (Reply(404), 2, "model's name"),
        (Reply(400, {"error": {"message": "no images"}}), 2, "no images"),
        (Reply(400, "over the context size"), 2, "larger context"),
        (Reply(200, {"error": {"code": 402}}), 2, "This was at step 1 of"),
        (Reply(429, {"error": {"code": "insufficient_quota"}}), 2, "credit"),
        (Reply(501), 2, "Check --endpoint"),
        (completion("1", usage=None), 2, "counts no tokens"),
    ],
)
def test_what_waiting_cannot_cure_is_told_at_once(chat, server, reply, code, advice):
    server.reply = lambda _: reply
    ended, _, errors = chat("--budget-tokens", 1000, split="val_seen@1")
    assert (ended, advice in errors, len(server.requests)) == (code, True, 1), errors


def test_a_server_that_is_not_there_is_named(chat):
    with chat_server() as gone:
        pass
    code, _, errors = chat("--endpoint", gone.url)
    assert (code, "that the server runs" in errors) == (1, True)


def test_there_is_no_default_endpoint(gela, server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(SystemExit):
        gela("eval", "chat:any", "--split", "val_seen@1")
    assert "--endpoint" in capsys.readouterr().err
    assert gela("eval", "chat:any", "--split", "val_seen@1", "--endpoint", "")[0] == 2
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--endpoint", "127.0.0.1:1/v1"], "must be a URL"),
        (["--endpoint", f"http://me:{KEY}@127.0.0.1:1/v1"], "no password"),
        (["--endpoint", f"http://127.0.0.1:1/v1?key={KEY}"], "no password"),
        (["--key-variable", KEY], "not the key itself"),
        (["--request", "[1]"], "JSON object"),
        (["--request", '{"stream": true}'], "`stream`"),
        (["--retries", -1], "at least 0"),
        (["--deadline-s", "nan"], "deadline_s"),
        (["--captions", "/no/such/folder"], "need captions"),
        (["--task", "own_world:Grid"], "no text observations"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid(chat, server, flags, cause, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "examples")
    code, _, errors = chat(*flags)
    assert (code, cause in errors, KEY in errors, server.requests) == (2, True, False, []), errors


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("fault", [None, Reply(200, "<html>one moment"), Reply(403, "<html>"), Reply(200, '{"choi')])
def test_one_dropped_connection_or_web_page_is_retried_even_if_it_comes_first(chat, server, fault, at):
    numbers = count()
    server.reply = lambda request: fault if next(numbers) == at else three_moves(request)
    code, printed, _ = chat(split="val_seen@1")
    assert (code, "Of 4 answers in 4 steps, 0 named" in printed, len(server.requests)) == (0, True, 5)


@pytest.mark.parametrize(
    ("reply", "code", "advice"),
    [
        (None, 1, "that the server runs"),
        (Reply(200, "<html>a login page"), 1, "a login page"),
        (Reply(404, "<html>no such page"), 2, "ends in /v1"),
        (Reply(200, {"choices": []}), 1, "no chat completion"),
        (Reply(200, {"choices": [{"message": {"content": 7}}]}), 1, "no chat completion"),
        (Reply(200, "[" * 100_000), 1, "no chat completion"),
        (Reply(200, "x", [("Content-Encoding", "gzip, gzip")]), 1, "packed more than once"),
    ],
)
def test_an_endpoint_that_never_answers_fails_after_a_few_tries(chat, server, reply, code, advice):
    server.reply = lambda _: reply
    ended, _, errors = chat(split="val_seen@1")
    assert (ended, advice in errors, len(server.requests)) == (code, True, 4), errors


@pytest.mark.parametrize(("status", "code", "cause"), [(200, 1, "over 8,000,000 bytes"), (400, 2, "It said 400")])
@pytest.mark.parametrize("packed", [False, True])
def test_an_endless_reply_is_not_read_to_its_end(chat, server, status, code, cause, packed):
    megabytes = count()

    def body():
        packer = zlib.compressobj(wbits=31)
        while next(megabytes) < 300:  # as good as endless, and harmless if it were read
            chunk = b"x" * 1_000_000
            yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) if packed else chunk

    server.reply = lambda _: Reply(status, body(), [("Content-Encoding", "gzip")] if packed else [])
    ended, _, errors = chat(split="val_seen@1")
    assert (ended, cause in errors, len(errors) < 1000) == (code, True, True), errors[:1000]
    assert next(megabytes) < 200


@pytest.mark.parametrize(
    "said",
    [
        "image input is not supported - hint: you may need to provide the mmproj",
        'Unsupported content part type: "image_url"',
        "this model is missing data required for image input",
    ],
)
def test_a_picture_that_is_refused_with_status_500_is_told_at_once(chat, server, said):
    server.reply = lambda _: Reply(500, {"error": {"code": 500, "message": said}})
    code, _, errors = chat("--task", "aerial", "--rgb-size", 32, "--deadline-s", 5, split="short_val_seen@1")
    assert (code, "--no-frames" in errors, len(server.requests)) == (2, True, 1)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_server_and_keeps_what_was_answered(chat, server, tmp_path):
    numbers, over = count(), threading.Event()
    server.reply = lambda request: three_moves(request) if next(numbers) < 6 else over.wait(300) and None
    words = ["eval", "chat:some/model", "--endpoint", server.url, "--split", "val_seen@4"]
    places = ["--cache", tmp_path / "answers", "--out", tmp_path / "walks.json"]
    with running(*GELA, *words, *places, stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(server.requests) == 8 and len(list(tmp_path.glob("answers/*/*.json"))) == 6)
        os.kill(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    over.set()
    assert (process.returncode, "paid for 660 tokens" in errors, "Traceback" in errors) == (130, True, False), errors
    server.reply = three_moves
    assert json.loads(chat("--json")[1])["chat"]["paid_tokens"] == 10 * 110
