"""Nothing trains on random weights that it takes for pretrained, nor on a network that two equal widths chose."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import transformers
from tests.agent.test_words import saved
from tests.hub import require_model
from tests.identity.parts import POLICY, toy_config
from tests.tiny import MAPPING, SMALL, flight_config, small_resnets

from gela_agent import load_policy
from gela_agent.encoders.resnets import FrozenResNets
from gela_agent.encoders.word_vectors import word_vectors
from gela_agent.encoders.words import PhraseEncoder, PretrainedWords, text_model_digest
from gela_core import InputError
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.language.hub import PHRASE_MODEL
from gela_training import train
from gela_training.runs.run import Run

LOADERS = {
    "resnet": lambda name: FrozenResNets(name, "random"),
    "words": lambda name: PretrainedWords(name, None),
    "phrases": PhraseEncoder,
}


@pytest.mark.matrix
@pytest.mark.parametrize("preset", ["aerial-lag", "aerial-tf", "aerial-gela"])
def test_a_depth_encoder_is_random_only_by_name(gela, tmp_path, preset):
    splits = ["--split", "short_val_unseen", "--validation.split", "short_val_unseen"]
    code, _, errors = gela("train", preset, *splits, "--model.text-encoder", "None", "--out", tmp_path / "run")
    assert (code, "gibson-2plus-resnet50.pth" in errors, "--eyes.depth-weights random" in errors) == (2, True, True)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_from_before_that_rule_keeps_its_random_depth_encoder(tmp_path):
    config = replace(flight_config(imitation=2), eyes=small_resnets(tmp_path / "resnet"), max_steps=2)
    run = Run(train(config, tmp_path / "run", stop_after=1).parent)
    stored = json.loads(run.config.read_text())
    stored["config"]["eyes"]["depth_weights"] = None
    run.config.write_text(json.dumps(stored | {"version": 2}))
    with safetensors.safe_open(run.last, "pt") as file:
        header = file.metadata() | {"gela_checkpoint_version": "2", "trained_on": "{}"}
    header["blueprint"] = header["blueprint"].replace('"depth_weights":"random"', '"depth_weights":null')
    run.last.write_bytes(safetensors.torch.save(safetensors.torch.load_file(run.last), header))
    assert load_policy(run.last).interface.eyes.depth_weights == "random"
    train(run.read_config(), run.folder, resume=True)
    assert run.finished


@pytest.mark.slow
def test_another_kind_of_model_is_no_resnet(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="is a dinov2 model"):
        FrozenResNets(str(tmp_path), "random")


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["missing", "misshapen"])
@pytest.mark.parametrize("kind", LOADERS)
def test_every_pretrained_load_is_strict(tmp_path, kind, damage):
    load, name = LOADERS[kind], small_resnets(tmp_path).colour_model if kind == "resnet" else saved(tmp_path)[0]
    load(name)
    weights = safetensors.torch.load_file(path := tmp_path / "model.safetensors")
    lost = next(each for each in weights if "encoder" in each and each.endswith("weight"))
    weights[lost] = weights[lost][1:].clone()
    if damage == "missing":
        del weights[lost]
    path.write_bytes(safetensors.torch.save(weights, {"format": "pt"}))
    with pytest.raises(InputError, match="would stay random"):
        load(name)


@pytest.mark.parametrize("part", ["text", "history"])
def test_a_part_is_not_frozen_at_random_weights(toy, tmp_path, part):
    config = toy_config(toy, model=replace(SMALL, **{f"freeze_{part}": True}))
    with pytest.raises(InputError, match=f"--model.no-freeze-{part}"):
        train(config, tmp_path / "frozen")
    first = train(toy_config(toy), tmp_path / "first")
    assert train(replace(config, init=str(first)), tmp_path / "frozen").exists()


def test_a_users_own_frozen_layers_are_not_called_random(toy, tmp_path, modules, capsys):
    frozen = "        self.frozen = torch.nn.Linear(1, 1).requires_grad_(False)\n        self.bias ="
    modules(my_policy=POLICY.replace("        self.bias =", frozen), my_helper="ACTION = 1")
    train(toy_config(toy, policy="my_policy:Walker"), tmp_path / "run")
    assert "random" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made_of", "declares", "matches"),
    [("words", None, True), ("images", None, False), ("words", "own", True), ("words", "another's", False)],
)
def test_words_are_matched_only_with_features_that_are_made_of_them(toy, tmp_path, made_of, declares, matches):
    require_model(PHRASE_MODEL)
    rng, vectors = np.random.default_rng(0), word_vectors(PHRASE_MODEL, ("cafe", "towel", "sofa", "door", "stairs"))
    things = vectors if made_of == "words" else rng.normal(size=vectors.shape)
    views = (("line", name, rng.random((36, len(things))) @ things) for name in toy.values)
    write_features(toy.features, views, word_vectors=text_model_digest(PHRASE_MODEL) if declares == "own" else declares)
    model = replace(MAPPING, word_vectors=PHRASE_MODEL, alignment_rank=2)
    policy = load_policy(train(toy_config(toy, policy="map", model=model), tmp_path / "run"))
    assert (policy.matching is not None, policy.alignment_cues.alignment._features_are_words) == (matches, matches)
