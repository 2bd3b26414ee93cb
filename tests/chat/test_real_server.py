"""A small real model, behind `transformers serve`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tests.hub import require_model
from tests.processes import running, wait_for
from transformers import AutoTokenizer

from gela_envs.contracts.transcripts import read_transcript

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_it_answers_and_its_tokens_are_counted_as_its_tokenizer_does(gela, tmp_path):
    for file in ("config.json", "generation_config.json", "model.safetensors"):
        require_model(MODEL, file)
    tokenizer, log = AutoTokenizer.from_pretrained(MODEL), tmp_path / "server.log"
    serve = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--device", "cpu", "--dtype", "float32"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with (
        log.open("w") as file,
        running(*serve, "--host", "127.0.0.1", "--port", 0, env=offline, stdout=file, stderr=subprocess.STDOUT) as ran,
    ):
        found = wait_for(lambda: ran.poll() or re.search(r"running on (http://[\d.:]+)", log.read_text()))
        assert ran.poll() is None, log.read_text()
        words = ["eval", f"chat:{MODEL}", "--endpoint", f"{found[1]}/v1", "--split", "val_seen@1", "--max-steps", 1]
        words += ["--retries", 1, "--request", '{"max_tokens": 4}', "--cache", tmp_path, "--json"]
        first = json.loads(gela(*words, "--out", tmp_path / "walk.json")[1])
    (said,) = read_transcript(tmp_path / "walk.chat.jsonl")[1].values()
    asked = said.turns[0].exchanges[0]
    ids = tokenizer.apply_chat_template([{"role": "user", "content": asked.prompt}], add_generation_prompt=True)
    assert (asked.prompt_tokens, asked.answer_tokens, bool(asked.answer)) == (len(ids["input_ids"]), 4, True)
    assert first["chat"]["paid_tokens"] > asked.prompt_tokens
    assert json.loads(gela(*words)[1]) == first | {"chat": first["chat"] | {"paid_tokens": 0}}  # with the server gone
