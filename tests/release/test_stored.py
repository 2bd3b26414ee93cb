"""Files of each format version. Never write these again: a new version gets a folder beside them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gela_agent import load_policy
from gela_agent.serving.offer import Offer
from gela_core.identity.provenance import read_starts
from gela_envs import Ending, InputError
from gela_envs.aerial.exported import ExportedPolicy, is_exported
from gela_sim_bridge.policy.protocol import blank_observation
from gela_tools.flights.drafts import read_drafts
from gela_training import train
from gela_training.config.files import read_config_file
from gela_training.data.store import TrajectoryStore
from gela_training.evaluation.journal import Journal
from gela_training.experiments.plan import read_plan
from gela_training.runs.run import Run

STORED = Path(__file__).with_name("stored") / "1"
CHECKPOINTS = ["run/best", "run/last", "hamt-like", "gela-aerial", "seq2seq", "cma"]


def answers(path):
    """A policy's logits for two moves and an object, over three steps of made-up sights."""
    policy, memories, found = ExportedPolicy(path) if is_exported(path) else load_policy(path), [None], []
    description = policy.description if is_exported(path) else Offer(policy).description()
    observation = blank_observation(description.observation)
    observation["instruction"][0, :6], observation["action_mask"][0, :3] = [2, 9, 7, 5, 8, 3], 1
    observation["action_mask"][0, 14:15] = 1  # an object, where there are any
    for step in range(3):
        for name in observation.keys() & {"panorama", "candidate_heading", "candidate_distance", "rgb", "depth"}:
            waves = np.sin(step + np.arange(observation[name].size)).reshape(observation[name].shape) ** 2
            observation[name] = (waves * (255 if name == "rgb" else 1)).astype(observation[name].dtype)
        logits, memories = policy.act(observation | {"previous_action": np.array([step], np.int32)}, memories)
        found += [*logits[0, :2].tolist(), *logits[0, 14:15].tolist()]
    return found


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_answers_as_it_did(name):
    expected = json.loads((STORED / "answers.json").read_text())[name]
    assert answers(STORED / f"{name}.safetensors") == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_an_exported_policy_answers_as_its_checkpoint_did():
    expected = json.loads((STORED / "answers.json").read_text())["gela-aerial"]
    assert answers(STORED.with_name("2") / "gela-aerial.onnx") == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_a_store_opens_whole():
    store = TrajectoryStore(Run(STORED / "run").store)
    kept = [[each.episode_id, each.actions.tolist(), each.observations["view_index"].tolist()] for each in store]
    assert (store.rounds, kept) == (2, json.loads((STORED / "answers.json").read_text())["store"])
    assert (store[0].ending, store[0].metrics["sr"], store[-1].weights_version) == (Ending.STOPPED, 1, 1)


def test_a_run_is_resumed_with_its_curves(gela, tmp_path):
    run = Run(shutil.copytree(STORED / "run", tmp_path / "run"))
    assert [step for step, _ in run.read_curves()["dagger/loss/imitation"]] == [2]
    assert gela("train", "houses-demo", "--out", run.folder, "--resume")[0] == 0
    assert [step for step, _ in run.read_curves()["dagger/loss/imitation"]] == [2, 3]


def test_a_run_keeps_the_reward_that_it_began_with(tmp_path):
    run = Run(shutil.copytree(STORED / "run", tmp_path / "run"))
    with pytest.raises(InputError, match="`reward` differs"):
        train(run.read_config().with_settings(reward=None), run.folder, resume=True)
    train(run.read_config(), run.folder, resume=True)
    assert run.read_config().reward == "hamt"


def test_a_flight_for_a_dataset_opens():
    (draft,) = read_drafts(STORED).values()
    assert (draft.instructions, draft.poses[-1].position) == (["Climb, fly on and land."], (5, 0, -4))


def test_a_run_with_objects_a_list_of_stages_and_targets_opens_and_resumes(tmp_path):
    run = Run(shutil.copytree(STORED.with_name("2") / "run", tmp_path / "run"))
    expected, config = json.loads((STORED.with_name("2") / "answers.json").read_text()), run.read_config()
    assert answers(run.last) == pytest.approx(expected["run/last"], rel=1e-3, abs=1e-5)
    kept = [[each.episode_id, each.text, each.targets["object"].tolist()] for each in TrajectoryStore(run.store)]
    assert kept == expected["store"]
    assert config.named_stages["dagger_2"].objectives == ('object{"weight":0.5}',)
    train(config, run.folder, resume=True)
    assert [step for step, _ in run.read_curves()["dagger_2/loss/object"]] == [2, 3]


def test_a_sweep_opens_with_its_file_its_journal_and_its_provenance():
    folder = STORED.with_name("2") / "sweep"
    (planned,), (written,) = read_plan(folder).values(), read_config_file(folder / "sweep.toml")[1]
    for variant in (planned, written):
        assert (variant.name, variant.seeds, variant.scoring) == ("a, b", (3,), {"split": "val_seen@2"})
        assert (variant.config.model.hidden, variant.config.imitation.steps) == (16, 1)
    run = Run(folder / "a-b/seed-3")
    journal = Journal(next(run.folder.glob("evaluations/*")))
    assert {name: each.actions.tolist() for name, each in journal.episodes.items()} == {
        "406_1": [1, 1, 3],
        "820_2": [2, 1, 3],
    }
    (start,) = read_starts(run.provenance)
    assert (start.command, start.versions["gela-nav"]) == ("gela train sweep.toml --out sweep", "0.1.0")


def test_a_run_with_digests_opens_and_so_does_a_result_file_with_its_conditions(gela):
    folder = STORED.with_name("3")
    run, expected = Run(folder / "run"), json.loads((folder / "answers.json").read_text())
    assert answers(run.best) == pytest.approx(expected["run/best"], rel=1e-3, abs=1e-5)
    (start,) = read_starts(run.provenance)
    assert (start.folder, run.read_config().imitation.steps) == ("/runs/sample", 1)
    assert load_policy(run.folder).trained_on == {"features": start.inputs["features"]}
    assert "max_steps=2" in gela("table", folder / "results.json")[1]


def test_a_later_releases_run_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text('{"version": 5, "config": "another layout"}')
    with pytest.raises(InputError, match=r"version 5; this release reads 1 to 4\. Upgrade"):
        Run(tmp_path).read_config()
