"""A sample of every format as release 52191e6 wrote it, with that release's answers. Never write these again."""

import json
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq
from tests.hub import require_model

from gela_agent import load_policy
from gela_agent.chat.store import AnswerStore
from gela_agent.serving.offer import Offer
from gela_agent.serving.server import PolicyServer
from gela_envs.language.hub import PHRASE_MODEL
from gela_sim_bridge.policy import PolicyClient
from gela_sim_bridge.policy.keys import Keys
from gela_tools.flights.drafts import read_drafts
from gela_training import evaluate, train
from gela_training.config.files import read_config_file
from gela_training.data.store import TrajectoryStore
from gela_training.experiments.sweep import deciding_settings
from gela_training.runs.run import Run

STORED = Path(__file__).with_name("stored") / "52191e6"
ANSWERS = json.loads((STORED / "answers.json").read_text())
RUNS = ["pointer", "map", "drone", "leg-by-leg"]
CHECKPOINTS = {name: STORED / name / "last.safetensors" for name in RUNS}
CHECKPOINTS |= {name: STORED / f"{name}.safetensors" for name in ("map-objects", "drone-patches", "cma")}
FLIGHTS = "short_val_unseen@2"
# This policy's best actions tie, so a processor's rounding chooses among them. These are the choices in its answers.
TIE_BREAKS = {"drone-patches": [4, 7, 7, 1, 4, 7, 7, 7, 2]}


@contextmanager
def drone_server(**settings):
    with PolicyServer(Offer(load_policy(CHECKPOINTS["drone"])), "tcp://127.0.0.1:0", **settings) as server:
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield server.address
        finally:
            server.stopping.set()
            thread.join(30)


@pytest.mark.matrix
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_acts_and_scores_as_it_did(name):
    policy = load_policy(CHECKPOINTS[name])
    act, first_two_logits = policy.act, []
    tie_breaks = list(TIE_BREAKS.get(name, []))

    def watched(observation, memories):
        logits, memories = act(observation, memories)
        first_two_logits.extend(np.clip(logits[0, :2], -1e4, 1e4))
        if tie_breaks:
            logits[0, tie_breaks.pop(0)] += 1e-5  # more than rounding, and too little to change any other choice
        return logits, memories

    policy.act = watched
    task = policy.interface.task
    result = evaluate(policy, task, FLIGHTS if task == "aerial" else "val_seen@2", agents=1, device="cpu", max_steps=6)
    assert first_two_logits == pytest.approx(ANSWERS[name]["logits"], rel=1e-3, abs=2e-5)
    assert result.metrics == pytest.approx(ANSWERS[name]["metrics"])


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_its_episodes_and_resumes_to_the_same_losses(name, tmp_path):
    if name == "map":
        require_model(PHRASE_MODEL, "config.json")
    run = Run(shutil.copytree(STORED / name, tmp_path / name))
    assert [[each.episode_id, each.actions.tolist()] for each in TrajectoryStore(run.store)] == ANSWERS[name]["store"]
    train(run.read_config(), run.folder, resume=True)
    curves = run.read_curves()
    for curve, points in ANSWERS[name]["resumed"].items():
        assert np.array(curves[curve]) == pytest.approx(np.array(points), rel=1e-3), curve


@pytest.mark.parametrize("name", RUNS)
def test_a_printed_config_is_that_of_its_run(name):
    (variant,) = read_config_file(STORED / f"{name}.toml")[1]
    assert deciding_settings(variant.config) == deciding_settings(Run(STORED / name).read_config())


def test_an_exported_drone_flies_as_its_checkpoint_and_a_result_file_scores_as_it_did(gela):
    exported, own = (
        evaluate(path, "aerial", FLIGHTS, max_steps=12) for path in (STORED / "drone.onnx", CHECKPOINTS["drone"])
    )
    assert exported.metrics == pytest.approx(own.metrics)
    scored = gela("score", STORED / "flown.json", "--task", "aerial", "--split", FLIGHTS, "--json")[1]
    assert json.loads(scored) == pytest.approx(ANSWERS["flown"])


@pytest.mark.slow
def test_a_language_models_answers_open_and_its_transcript_is_reported(gela, tmp_path):
    store = AnswerStore(STORED / "answers", "http://127.0.0.1/v1", "sample")
    texts = [store.find(path.stem).text for path in STORED.glob("answers/*/*.json")]
    assert [text[:8] for text in texts] == ["Action: "] * 4
    flags = ["--task", "r2r", "--split", "val_seen@1", "--out", tmp_path / "report.html"]
    assert gela("report", STORED / "chat.json", *flags)[0] == 0
    assert "Action: 0" in (tmp_path / "report.html").read_text()


def test_a_live_flight_and_a_flight_for_a_dataset_open(gela):
    typed = ["--task", "aerial", "--data", STORED / "flight", "--split", "typed", "--json"]
    assert json.loads(gela("score", STORED / "flight/flight.json", *typed)[1]) == {"tl": 9, "steps": 3, "episodes": 1}
    (draft,) = read_drafts(STORED).values()
    assert (draft.poses[-1].position, draft.overruled) == ((5, 0, -4), {"Go.": ["It names no landmark."]})


def test_its_keys_still_admit_each_other():
    with (
        drone_server(keys=Keys.read(STORED / "keys", "server")) as address,
        PolicyClient(address, keys=STORED / "keys/client.key") as client,
    ):
        assert client.description.task == "aerial"


def test_its_clients_requests_get_the_replies_that_they_got():
    (hello, welcome), (act, logits) = msgspec.msgpack.decode((STORED / "protocol.msgpack").read_bytes())
    with drone_server() as address, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.rcvtimeo, socket.linger = 30_000, 0
        socket.connect(address)
        socket.send_multipart(hello)
        described = msgspec.msgpack.decode(socket.recv_multipart()[0])["description"]
        socket.send_multipart(act)
        header, answered = socket.recv_multipart()
    as_it_was = msgspec.msgpack.decode(welcome[0])["description"]
    del as_it_was["weights_hash"], as_it_was["weights_version"]  # which `gela serve` takes from the file
    assert {name: described[name] for name in as_it_was} == as_it_was
    assert msgspec.msgpack.decode(header)["words"] == msgspec.msgpack.decode(logits[0])["words"]
    assert np.frombuffer(answered, np.float32) == pytest.approx(np.frombuffer(logits[1], np.float32), abs=1e-5)
