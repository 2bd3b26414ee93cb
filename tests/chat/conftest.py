import pytest
from tests.chat_server import chat_server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("gela_agent.chat.client._FIRST_WAIT_S", 0.01)
    with chat_server() as running:
        yield running


@pytest.fixture
def chat(gela, server, tmp_path):
    """Runs `gela eval chat:` against the server, with an empty cache and journal. `cache=None` names no cache."""

    def run(*more, split="val_seen@4", cache=tmp_path / "answers"):
        places = ["--out", tmp_path / "walks.json", *(["--cache", cache] if cache else [])]
        return gela("eval", "chat:some/model", "--endpoint", server.url, "--split", split, *places, *more)

    return run
