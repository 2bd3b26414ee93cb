import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tests.processes import SOAK
from tests.released import FULL, TINY, fine_tuning_file, paper_data, pretraining_file

from gela_agent import load_policy
from gela_agent.checkpoint import Checkpoint
from gela_agent.importers.importing import import_policy
from gela_training.runs.run import Run

FILES = {"pre-training": pretraining_file, "fine-tuning": fine_tuning_file}


@pytest.fixture
def imported(gela, tmp_path):
    def run(content, *flags):
        torch.save(content, tmp_path / "released")
        return gela("import", tmp_path / "released", "--task", "r2r", "--out", tmp_path / "imported", *flags)

    return run


def steps(pretraining, fine_tuning):
    sizes = ["--pretrain.batch-size", 2, "--pretrain.validation-samples", 1, "--rl.batch-size", 1, "--device", "cpu"]
    return ["--pretrain.steps", pretraining, "--rl.steps", fine_tuning, "--max-steps", 4, *sizes]


@pytest.mark.matrix
@pytest.mark.parametrize("container", ["safetensors", "fine-tuning"])
def test_an_import_walks_the_original_agents_routes(gela, reference, real_data, tmp_path, container):
    replay, released = reference / "golden/replay", reference / "golden/hamt_tiny.safetensors"
    if container == "fine-tuning":
        tensors, released = load_file(released), tmp_path / "best_val_unseen"
        critic = {name: tensors.pop(name) for name in list(tensors) if "state2value" in name}
        torch.save({"vln_bert": {"state_dict": tensors}, "critic": {"state_dict": critic}}, released)
    (tmp_path / "R2R").mkdir()
    (tmp_path / "R2R/annotations").symlink_to(replay.absolute())
    (tmp_path / "R2R/connectivity").symlink_to((real_data / "R2R/connectivity").absolute())
    assert gela("import", released, "--task", "r2r", "--heads", 4, "--out", tmp_path / "imported")[0] == 0
    where = ["--task", "r2r", "--split", "val_seen", "--data", tmp_path, "--features", replay / "features.hdf5"]
    assert gela("eval", tmp_path / "imported", *where, "--out", tmp_path / "results.json")[0] == 0
    results, expected = (json.loads(path.read_text()) for path in (tmp_path / "results.json", replay / "expected.json"))
    routes = {each["instr_id"]: [row[0] for row in each["trajectory"]] for each in results}
    clear = {name: each["viewpoints"] for name, each in expected.items() if each["smallest_logit_gap"] > 1e-4}
    assert len(clear) > 90
    assert {name: routes[name] for name in clear} == clear


@pytest.mark.parametrize("kind", FILES)
def test_a_full_size_file_has_the_published_numbers_of_tensors_and_weights(tmp_path, kind):
    with torch.device("meta"):  # where tensors have shapes, but take no memory
        content = FILES[kind](FULL)
        torch.save(content, tmp_path / "released")
        weights = import_policy(tmp_path / "released", None, "r2r").state_dict()
    if kind == "pre-training":
        assert len(content) == 437
    else:
        assert [len(part["state_dict"]) for part in content.values()] == [387, 4]
    backbone = [each for name, each in weights.items() if not name.startswith(("heads", "critic"))]
    assert sum(each.numel() for each in backbone) == 170_393_089


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.parametrize("kind", FILES)
def test_a_file_with_every_layer_imports_and_takes_a_step_of_each_stage(gela, imported, toy, tmp_path, kind):
    """In the quick form the layers are narrow."""
    sizes = FULL if SOAK else FULL | {"hidden": 128, "inner": 64, "words": 200}
    assert imported(FILES[kind](sizes))[0] == 0
    before = load_policy(Run(tmp_path / "imported").best).state_dict()
    run, flags = Run(tmp_path / "run"), [*paper_data(toy, 768), *steps(1, 1), "--init", tmp_path / "imported"]
    assert gela("train", "r2r-paper-grounded", "--out", run.folder, *flags)[0] == 0
    name = "network.layers.0.across.query.weight"
    pretrained, tuned = (Checkpoint.read(path).weights[name] for path in (run.pretrained, run.best))
    assert 0 < (pretrained - before[name]).abs().max() < 1e-6  # the first of 100 warm-up steps to 5e-5
    assert (tuned - pretrained).abs().max() == pytest.approx(1e-5, rel=0.02)
    shutil.rmtree(tmp_path)  # 5 GB at full size


def test_every_head_is_taken_from_its_own_tensors(imported, tmp_path):
    content = pretraining_file(TINY)
    imported(content)
    ours = load_policy(Run(tmp_path / "imported").best).state_dict()
    theirs = {"epp.4": "span_head.net.4", "lbp.0": "bbox_head.net.0", "elsa_views": "con_projection_image"}
    theirs |= {"mrc.3": "image_classifier.net.3", "sar.2": "regress_action.net.2", "mlm": "mlm_head.predictions"}
    assert all(torch.equal(ours[f"heads.{name}.bias"], content[f"{source}.bias"]) for name, source in theirs.items())


@pytest.mark.slow
def test_init_takes_hamts_own_file_and_adds_grounding_heads(gela, toy, tmp_path):
    content, run = pretraining_file(TINY, grounded=False), Run(tmp_path / "run")
    torch.save(content | {"bert.vision_backbone.cls_token": torch.zeros(3)}, tmp_path / "model_step_22000.pt")
    flags = [*paper_data(toy, 8), *steps(3, 2), "--init", tmp_path / "model_step_22000.pt", "--stop-after", 0]
    assert gela("train", "r2r-paper-grounded", "--out", run.folder, *flags)[0] == 0
    assert torch.equal(load_policy(run.last).heads.itm[0].weight, content["itm_head.net.0.weight"])
    assert gela("train", "r2r-paper-grounded", "--out", run.folder, "--resume")[0] == 0
    assert {"epp", "lbp", "elsa", "mrc"} < Checkpoint.read(run.pretrained).notes["validation"].keys()
    assert Checkpoint.read(run.last).notes["steps"] == {"pretrain": 3, "rl": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "losses"),
    [
        ("--pretrain.grounding epp lbp", {"epp", "lbp"}),
        ("--pretrain.gel 0", set()),
        ("--pretrain.phrases object --mix-features smo", {"epp", "lbp", "elsa"}),
        ("--pretrain.splits train prevalent --extra-split None", {"epp", "lbp", "elsa"}),
    ],
)
def test_a_cell_of_the_papers_tables_is_one_command(gela, toy, tmp_path, flags, losses):
    torch.save(pretraining_file(TINY, grounded=False), start := tmp_path / "model_step_22000.pt")
    data, run = paper_data(toy, 8), Run(tmp_path / "run")
    shutil.copy(toy.features, toy.features.with_name("CLIP-ViT-B-16-views-spade-mask-original.hdf5"))
    given = [*data, *steps(2, 2), "--init", start, "--pretrain.features", toy.features, *flags.split()]
    assert gela("train", "r2r-paper-grounded", "--out", run.folder, *given)[0] == 0
    assert Checkpoint.read(run.pretrained).notes["validation"].keys() & {"epp", "lbp", "elsa"} == losses
    assert Checkpoint.read(run.last).notes["steps"] == {"pretrain": 2, "rl": 2}


def test_init_takes_berts_embeddings_and_first_layers(gela, toy, tmp_path):
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 3}
    bert = BertForMaskedLM(BertConfig(vocab_size=10, initializer_range=0.3, **sizes)).eval()
    bert.save_pretrained(tmp_path / "a bert")
    shutil.copy(toy.vocabulary, tmp_path / "a bert" / "vocab.txt")
    flags = [*paper_data(toy, 8), *steps(1, 1), "--init", f"bert:{tmp_path / 'a bert'}", "--model.text-layers", 2]
    assert gela("train", "r2r-paper-grounded", "--out", tmp_path / "run", *flags, "--stop-after", 0)[0] == 0
    ids = np.array([2, 5, 7, 3])
    expected = bert.bert(torch.tensor(ids[None]), output_hidden_states=True).hidden_states[2][0]
    torch.testing.assert_close(load_policy(Run(tmp_path / "run").last).network.read([ids]).values, expected)


class _Code:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_a_file_that_would_run_code_is_refused(imported, tmp_path):
    code, _, errors = imported(pretraining_file(TINY) | {"args": _Code(tmp_path / "ran")})
    assert (code, "could run code" in errors) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["released"]


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("bert.encoder.x_layers.1.visn_output.dense.bias", None, "x_layers.1.visn_output.dense.bias is missing"),
        ("bbox_head.net.4.bias", None, "bbox_head.net.4.bias is missing"),
        ("bert.pooler.dense.bias", torch.zeros(64), "unknown tensor pooler.dense.bias"),
        ("next_action.net.0.bias", torch.zeros(3), "next_action.net.0.bias has shape (3,)"),
    ],
)
def test_a_wrong_tensor_is_named(imported, name, tensor, message):
    content = {key: each for key, each in (pretraining_file(TINY) | {name: tensor}).items() if each is not None}
    code, _, errors = imported(content)
    assert (code, message in errors) == (2, True)


@pytest.mark.parametrize("kept", [0, 1, 1000])
def test_a_cut_download_is_refused(gela, tmp_path, kept):
    torch.save(fine_tuning_file(TINY), path := tmp_path / "best_val_unseen")
    path.write_bytes(path.read_bytes()[:kept])
    code, _, errors = gela("import", path, "--task", "r2r", "--out", tmp_path / "out")
    assert (code, str(path) in errors) == (2, True)
