"""Where a key goes, and where it must not. Other hosts are only named here; nothing connects to them."""

import json

import pytest
from tests.chat_server import Reply, chat_server, completion

from gela_agent import ChatAgent
from gela_agent.chat.endpoint import Endpoint
from gela_envs import InputError

KEY = "sk-not-a-real/key-0123456789"
OPENAI_VARIABLES = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


@pytest.fixture(autouse=True)
def _keys(server, monkeypatch):
    for variable in (*OPENAI_VARIABLES, "MY_KEY"):
        monkeypatch.setenv(variable, f"{KEY}\n")
    for variable in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.upper(), raising=False)
    server.reply = lambda _: "0"


@pytest.mark.parametrize("address", ["https://api.openai.com/v1", "HTTPS://API.openai.com:443/v1/"])
def test_openai_gets_its_key_and_account_by_default(address):
    expected = {"Authorization": f"Bearer {KEY}", "OpenAI-Organization": KEY, "OpenAI-Project": KEY}
    assert Endpoint(address, None).headers == expected


@pytest.mark.parametrize(
    "address",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example/v1",
        "https://other.example/api.openai.com",
    ],
)
def test_no_look_alike_gets_them(address):
    assert Endpoint(address, None).headers == {}


def test_another_server_gets_only_the_key_that_is_named_for_it(chat, server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}")
    assert chat(split="val_seen@1", cache="none")[0] == 0
    assert (server.keys, KEY in json.dumps(server.headers)) == ({None}, False)
    assert chat("--key-variable", "OPENAI_API_KEY", split="val_seen@1", cache="none")[0] == 0
    assert [name for name, value in server.headers[-1].items() if KEY in value] == ["Authorization"]


def test_a_server_that_wants_a_key_is_told_from_one_that_got_a_wrong_one(chat, server):
    server.reply = lambda _: Reply(401)
    assert "No key was sent" in chat(split="val_seen@1")[2]
    assert "Check the key" in chat("--key-variable", "MY_KEY", split="val_seen@1")[2]


@pytest.mark.parametrize("host", ["gpu.example", "192.0.2.1", "127.0.0.1.example", "localhost.example"])
def test_a_key_is_never_sent_in_clear_beyond_loopback(host):
    with pytest.raises(InputError, match="unencrypted"):
        ChatAgent("any", f"http://{host}/v1", key_variable="MY_KEY")
    assert Endpoint(f"https://{host}/v1", "MY_KEY").has_key


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost", "127.1"])
def test_a_server_on_this_machine_is_not_reached_through_a_proxy(chat, server, monkeypatch, host):
    with chat_server() as proxy:
        for variable in ("HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
        address = server.url.replace("127.0.0.1", host)
        assert chat("--endpoint", address, "--key-variable", "MY_KEY", split="val_seen@1")[0] == 0
    assert (proxy.requests, server.keys) == ([], {f"Bearer {KEY}"})


def test_a_redirect_is_followed_only_on_the_same_server(chat, server):
    replies = iter([Reply(307, "", [("Location", "/v2/chat/completions")]), "0"])
    server.reply = lambda _: next(replies)
    assert chat("--key-variable", "MY_KEY", split="val_seen@1", cache="none")[0] == 0
    with chat_server() as other:
        server.reply = lambda _: Reply(307, "", [("Location", f"{other.url}/chat/completions")])
        code, _, errors = chat("--key-variable", "MY_KEY", split="val_seen@1")
    assert (code, other.url in errors, other.requests) == (2, True, [])


def test_the_key_is_sent_but_never_shown_or_stored(chat, server, tmp_path, caplog):
    caplog.set_level("DEBUG")
    escaped = KEY.replace("/", r"\/")
    replies = [Reply(401, f"bad key {escaped}"), Reply(200, KEY), Reply(400, "x" * 380 + KEY)]
    replies.append(completion(f"Your key is {KEY}. Action: 0", model=KEY))
    shown = []
    for reply in replies:
        server.reply = lambda _, reply=reply: reply
        shown += chat("--key-variable", "MY_KEY", split="val_seen@1")[1:]
    stored = [path.read_text() for path in tmp_path.rglob("*.*")]
    assert server.keys == {f"Bearer {KEY}"}
    assert ("".join(shown).count("[key]"), "".join(stored).count("[key]")) == (3, 4)
    assert KEY[:12] not in "".join([*shown, *stored, caplog.text])
