"""An exported policy against the one that it was made from."""

import shutil
import subprocess
from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from tests.agent.test_words import saved
from tests.processes import GELA, server
from tests.tiny import DRONE, HAMT, LEG_BY_LEG, SMALL, drone_and_policy, small_resnets, world_and_policy

from gela_agent import Interface, RecurrentConfig, save_policy
from gela_agent.encoders.frame_encoder import with_frame_encoder
from gela_agent.export.single_flight import RecurrentFlight
from gela_agent.export.writing import export_policy
from gela_agent.migrations.leg_by_leg import LegByLegDrone
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq
from gela_cli.main import main
from gela_core import InputError
from gela_envs import Behaviour, rollout
from gela_envs.aerial.exported import ExportedPolicy
from gela_envs.aerial.task import AERIAL

pytestmark = pytest.mark.slow

POLICIES = {
    "pointer": (AerialGela, replace(DRONE, text_window=1, text_shares=4, cross_layers=2), "regions"),
    "paper": (AerialGela, replace(HAMT, recent_steps=3), "pixels"),
    "leg by leg": (LegByLegDrone, LEG_BY_LEG, "histogram"),
    "seq2seq": (Seq2Seq, RecurrentConfig(16, previous_action=True), "histogram"),
    "cma": (CrossModalAttention, RecurrentConfig(16), "histogram"),
}


class Both:
    """Acts as the policy does, and holds the export to it."""

    def __init__(self, policy, exported, tolerance=1e-3):
        self.policy, self.exported, self.tolerance, self.words = policy, exported, tolerance, set()

    def act(self, observation, memories):
        ours, theirs = zip(*(each or (None, None) for each in memories), strict=True)
        (logits, ours), (found, theirs) = self.policy.act(observation, ours), self.exported.act(observation, theirs)
        np.testing.assert_allclose(found, logits, atol=self.tolerance * logits.std())
        assert list(map(self.exported.word_in_hand, theirs)) == list(map(self.policy.word_in_hand, ours))
        self.words |= set(np.count_nonzero(observation["instruction"], axis=1))
        return logits, list(zip(ours, theirs, strict=True))


@pytest.mark.parametrize("name", POLICIES)
def test_it_has_the_policys_logits_along_whole_flights(tmp_path, name):
    world, policy = drone_and_policy(*POLICIES[name])
    export_policy(policy, tmp_path / "drone.onnx")
    assert b'.py"' not in (tmp_path / "drone.onnx").read_bytes()
    both = Both(policy, ExportedPolicy(tmp_path / "drone.onnx", threads=1))
    flown = list(rollout(world.world, both, range(0, 40, 7), Behaviour(teacher_share=1.0)))
    assert (len(both.words) > 2, max(each.decisions for each in flown) > 30) == (True, True)
    lone = world.world.observe(np.zeros(1, np.int64))
    lone["instruction"][:, 1:] = 0  # a length that exporters treat as special
    both.act(lone, [None])


def test_resnets_and_a_pretrained_reader_are_in_the_file(tmp_path):
    reader = saved(tmp_path / "reader")[0]
    eyes, options = small_resnets(tmp_path / "resnet"), AERIAL.options(split="short_val_unseen", tokenizer=reader)
    world = with_frame_encoder(options.changed(max_steps=5), eyes).open(2)
    policy = AerialGela(Interface.of(world), replace(DRONE, patch_tokens=True, text_encoder=reader)).eval()
    export_policy(policy, tmp_path / "drone.onnx")
    for name in ("reader", "resnet"):
        shutil.rmtree(tmp_path / name)
    both = Both(policy, ExportedPolicy(tmp_path / "drone.onnx"), tolerance=0.02)  # features are rounded to float16
    assert len(list(rollout(world.world, both, [0, 7], Behaviour(teacher_share=1.0)))) == 2


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A checkpoint, and its export."""
    folder = tmp_path_factory.mktemp("export")
    save_policy(drone_and_policy(*POLICIES["cma"])[1], checkpoint := folder / "drone.safetensors")
    assert main(["export", str(checkpoint), "--onnx", "--out", str(folder / "my drone.ONNX")]) == 0
    return checkpoint, folder / "my drone.ONNX"


def test_it_flies_live_with_no_pytorch_and_is_scored_as_its_checkpoint_is(exported, gela, tmp_path):
    light = GELA[-1].replace("main())", "main() or len({'torch', 'ray', 'onnx'} & {*sys.modules}))")
    flights = []
    with server("sim", "--scene", 201, "--port", 0) as (_, address):
        for name, command, policy in zip("ab", (GELA, [*GELA[:-1], light]), exported, strict=True):
            flags = ["--split", "short_val_unseen", "--episode", "short_val_unseen-201-0_0", "--max-steps", "6"]
            words = [*command, "fly", policy, "--simulator", address, "--out", tmp_path / name, *flags]
            subprocess.run(words, check=True, timeout=300)
            flights.append((tmp_path / name / "flight.json").read_text())
    assert flights[0] == flights[1]
    flags = ["--task", "aerial", "--split", "short_val_unseen@6", "--max-steps", 9, "--json"]
    ours, theirs = (gela("eval", each, *flags)[:2] for each in exported)
    assert (theirs, theirs[0]) == (ours, 0)
    assert deepcopy(ExportedPolicy(exported[1])).description.actions == 8  # as Ray sends it


def test_bad_files_and_other_policies_are_refused_by_name(exported, gela, tmp_path):
    model = onnx.load(exported[1], format="protobuf")
    (tmp_path / "cut.onnx").write_bytes(model.SerializeToString()[:999])
    for name, notes in {"foreign": {}, "later": {"gela_export_version": "99"}}.items():
        onnx.helper.set_model_props(model, notes)
        onnx.save(model, tmp_path / f"{name}.onnx")
    for name, text in {"cut": "not a whole ONNX", "foreign": "not a gela-nav", "later": "Upgrade", "gone": ""}.items():
        code, _, errors = gela("fly", tmp_path / f"{name}.onnx", "--instruction", "up", "--out", tmp_path / "flight")
        assert (code, text in errors, f"{name}.onnx" in errors) == (2, True, True), errors
    save_policy(world_and_policy(SMALL)[1], walker := tmp_path / "walker.safetensors")
    assert "Only a drone's" in gela("export", walker, "--onnx", "--out", tmp_path / "a.onnx")[2]
    assert f"--out {tmp_path}/a.onnx" in gela("export", exported[0], "--onnx", "--out", tmp_path / "a.bin")[2]


def test_a_graph_that_would_act_otherwise_is_not_written(tmp_path, monkeypatch):
    policy, step = drone_and_policy(*POLICIES["seq2seq"])[1], RecurrentFlight.step
    monkeypatch.setattr(RecurrentFlight, "step", lambda *given: (step(*given)[0] + 1, {}))
    with pytest.raises(InputError, match="wrote a graph whose logits"):
        export_policy(policy, tmp_path / "drone.onnx")
    assert not list(tmp_path.iterdir())
