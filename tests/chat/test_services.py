"""Services that refuse a default, think at length, count in their own way, or cut a prompt."""

import json
import os
from hashlib import sha256

import pytest
from tests.chat_server import Reply, completion, text_of, three_moves

ALL_LEGAL = "Of 16 answers in 16 steps, 0 named no legal action"
VARIED = " ".join(sha256(bytes([number])).hexdigest() for number in range(20))


def refusing(message, status=400):
    return Reply(status, {"error": {"message": message}})


def thinker(needed, largest=10**6, when_cut="length"):
    """It needs so many tokens for an answer, and refuses to be offered more than `largest`."""

    def reply(request):
        room = request.get("max_tokens", largest)
        if room > largest:
            return refusing("You requested too many tokens.")
        if room < needed:
            return completion("Perhaps\nAction: 0\nor rather", (100, room), when_cut)
        return completion(three_moves(request), (100, needed))

    return reply


def counting(count):
    """It counts the text of a request's messages with that function."""

    def reply(request):
        text = "".join(text_of(message) for message in request["messages"])
        return completion(three_moves(request), (count(text), 10))

    return reply


@pytest.mark.parametrize("flags", [[], ["--sample"]])
@pytest.mark.parametrize(
    "refused",
    [
        {"max_tokens": refusing("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")},
        {"temperature": refusing("invalid temperature: only 1 is allowed for this model")},
        {"temperature": refusing("Unsupported: temperature", 500), "max_tokens": refusing("max_tokens: extra", 422)},
    ],
)
def test_a_reasoning_model_that_refuses_a_default_is_asked_without_it(chat, server, refused, flags):
    server.reply = lambda request: next((refused[name] for name in refused if name in request), thinker(3000)(request))
    assert ALL_LEGAL in chat("--agents", 1, "--deadline-s", 5, *flags)[1]
    assert len(server.requests) <= 16 + 3  # what works is remembered
    assert server.requests[-1].keys() & {"max_tokens", "temperature"} == {"max_tokens", "temperature"} - {*refused}
    assert chat("--budget-tokens", 0, *flags)[0] == 0


@pytest.mark.parametrize("field", ["max_tokens", "temperature"])
def test_a_field_that_the_user_has_set_is_never_dropped(chat, server, field):
    server.reply = lambda request: refusing(f"{field} is not supported") if field in request else "0"
    code, _, errors = chat("--request", json.dumps({field: 2}), split="val_seen@1")
    assert (code, "--request" in errors, len(server.requests)) == (2, True, 1)


@pytest.mark.parametrize("reply", [thinker(300, when_cut="stop"), thinker(20_000), thinker(2000, largest=3000)])
def test_the_default_limit_cuts_off_no_answer_that_is_scored(chat, server, reply):
    server.reply = reply
    assert ALL_LEGAL in chat()[1]


@pytest.mark.parametrize("text", [None, VARIED])
def test_answers_that_the_server_cuts_off_are_scored_only_under_a_limit_of_the_users(chat, server, text):
    server.reply = lambda _: completion(text, (100, 2000), "length")
    code, printed, errors = chat()
    assert (code, printed, "larger context" in errors) == (2, "", True)
    assert "4 episodes were stopped" in chat("--request", errors.split("'")[-4])[1]


def test_a_model_that_only_repeats_itself_is_scored_as_it_is(chat, server):
    refrain = "".join(f"{number}. Then go on to the next room.\n" for number in range(50))
    server.reply = lambda _: completion(f"Action: 0\n{refrain}", (100, 256), "length")
    assert (chat(cache="none")[0], len(server.requests)) == (0, 4)
    server.reply = lambda request: completion(refrain, (100, request["max_tokens"]), "length")
    assert "1 episodes were stopped" in chat(split="val_seen@1")[1]
    assert max(request["max_tokens"] for request in server.requests) == 1024


@pytest.mark.parametrize("more", [{"total_tokens": 1000}, {"completion_tokens_details": {"reasoning_tokens": 900}}])
def test_thinking_counts_towards_the_budget_wherever_it_shows(chat, server, more):
    reply = completion("Action: 1")
    reply.body["usage"] |= more
    server.reply = lambda _: reply
    code, _, errors = chat("--budget-tokens", 2500, "--agents", 1)
    assert (code, "paid for 3,000 tokens" in errors) == (1, True)


@pytest.mark.parametrize(
    ("preamble", "kept"),
    [
        (0, lambda tokens: min(tokens, 256)),
        (0, lambda tokens: min(tokens, 230)),
        (1400, lambda tokens: min(tokens, 2048)),
        (1400, lambda tokens: tokens if tokens <= 2048 else 1026),
        (1400, lambda tokens: min(tokens, 700)),
    ],
)
def test_a_cut_prompt_is_refused_and_its_answer_is_not_used_later(chat, server, tmp_path, preamble, kept):
    (prompt := tmp_path / "long.txt").write_text("walk " * preamble + "$instruction\n$history\n$surroundings\n$choices")
    server.reply = counting(lambda text: kept(len(text) // 4))
    code, printed, errors = chat("--prompt", prompt, split="val_seen@8")
    assert (code, printed, "larger context" in errors) == (2, "", True), errors
    server.reply = counting(lambda text: len(text) // 4)
    assert chat("--prompt", prompt, split="val_seen@8")[0] == 0
    for line in (tmp_path / "walks.chat.jsonl").read_text().splitlines()[1:]:
        for turn in json.loads(line)["turns"]:
            assert turn["exchanges"][0]["prompt_tokens"] == len(turn["exchanges"][0]["prompt"]) // 4


def leaving_out_what_is_cached():
    seen = [""]

    def count(text):
        cached = max(len(os.path.commonprefix([text, earlier])) for earlier in seen)  # noqa: RUF071
        seen.append(text)
        return 1 + (len(text) - cached) // 4

    return count


@pytest.mark.parametrize(
    "count",
    [
        lambda _: 0,
        lambda _: 300,
        lambda text: len(text) // 4,
        lambda text: len(text) // 64 * 16,
        leaving_out_what_is_cached(),
    ],
    ids=["nothing", "made up", "truly", "rounded", "uncached"],
)
def test_other_ways_of_counting_raise_no_false_alarm(chat, server, tmp_path, count):
    (prompt := tmp_path / "long.txt").write_text("walk " * 1400 + "$instruction\n$history\n$surroundings\n$choices")
    server.reply = counting(count)
    code, _, errors = chat("--prompt", prompt, split="val_seen@8")
    assert (code, len(server.requests) <= 32 + 4) == (0, True), errors
