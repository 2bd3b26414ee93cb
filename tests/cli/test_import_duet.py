import numpy as np
import pytest
import torch
from tests.released import FULL, TINY, duet_file, paper_data, scalevln_file

from gela_agent import load_policy
from gela_agent.checkpoint import read_notes
from gela_agent.importers.importing import import_policy
from gela_envs.indoor.data.feature_files import write_features
from gela_training.runs.run import Run


@pytest.fixture
def imported(gela, tmp_path):
    def run(content, task="r2r"):
        torch.save(content, tmp_path / "released")
        return gela("import", tmp_path / "released", "--task", task, "--out", tmp_path / "imported")

    return run


@pytest.mark.parametrize(("whose", "tensors", "width"), [("DUET", 423, 768), ("ScaleVLN", 557, 512)])
def test_a_full_size_file_has_the_published_number_of_weights(tmp_path, whose, tensors, width):
    with torch.device("meta"):  # where tensors have shapes, but take no memory
        content = duet_file(FULL) if whose == "DUET" else scalevln_file(FULL | {"image": width})
        torch.save(content, tmp_path / "released")
        weights = import_policy(tmp_path / "released", None, "r2r").state_dict()
    assert len(content["vln_bert"]["state_dict"] if whose == "DUET" else content) == tensors
    assert sum(each.numel() for each in weights.values()) == 180_489_221 - 768 * (768 - width)


@pytest.mark.slow
def test_duets_recipe_goes_on_from_its_file(gela, toy, tmp_path):
    torch.save(content := scalevln_file(TINY), start := tmp_path / "model_step_100000.pt")
    for split in ("train", "val_unseen"):
        toy.r2r(f"{split}_enc", [toy.path(1, "ABCD", instr_encodings=[[101, 7, 102]])])
    write_features(toy.features, (("line", name, np.random.default_rng(0).random((36, 8))) for name in "ABCDE"))
    flags = ["--data", toy.root, "--features", toy.features, "--init", start, "--max-tokens", 100, "--device", "cpu"]
    assert gela("train", "r2r-duet", "--out", tmp_path / "run", *flags, "--interactive.steps", 1)[0] == 0
    change = (
        load_policy(Run(tmp_path / "run").best).network.on_map.head[0].weight - content["global_sap_head.net.0.weight"]
    )
    assert change.abs().max().item() == pytest.approx(1e-5, rel=0.02)
    code, _, errors = gela("train", "r2r-paper", "--out", tmp_path / "other", *flags, "--extra-split", None)
    assert (code, "--policy map" in errors) == (2, True)


def test_duets_pretraining_takes_gelas_grounding(gela, toy, tmp_path):
    torch.save(scalevln_file(TINY | {"places": 200}), start := tmp_path / "model_step_100000.pt")
    flags = [*paper_data(toy, 8), "--init", start, "--pretrain.steps", 3, "--interactive.steps", 1, "--device", "cpu"]
    flags += ["--pretrain.batch-size", 2, "--pretrain.validation-samples", 1]
    assert gela("train", "r2r-duet-grounded", "--out", tmp_path / "run", *flags)[0] == 0
    assert {"mlm", "mrc", "sap", "epp", "lbp", "elsa"} < read_notes(Run(tmp_path / "run").pretrained)[
        "validation"
    ].keys()


@pytest.mark.parametrize("width", [0, 12], ids=["DUET", "ScaleVLN"])
def test_an_object_head_makes_it_reveries(imported, tmp_path, width):
    content = scalevln_file(TINY, width) if width else duet_file(TINY, objects=True)
    assert imported(content, "reverie" if width else "r2r")[0] == 0
    policy, theirs = (
        load_policy(Run(tmp_path / "imported").best),
        content if width else content["vln_bert"]["state_dict"],
    )
    assert (policy.interface.task, policy.interface.object_width) == ("reverie", width or TINY["image"])
    assert torch.equal(policy.objects[3].weight, theirs["module.vln_bert." * (not width) + "og_head.net.3.weight"])
    assert (policy.panorama.object_image is not None) == bool(width)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (
            "bert.img_embeddings.pano_encoder.layers.0.self_attn.in_proj_bias",
            None,
            "0.self_attn.in_proj_bias is missing",
        ),
        ("bert.global_encoder.sprel_linear.bias", None, "sprel_linear.bias is missing"),
        ("sap_fuse_linear.net.3.weight", None, "sap_fuse_linear.net.3.weight is missing"),
        ("bert.global_encoder.compass", torch.zeros(4), "unknown tensor global_encoder.compass"),
        ("local_sap_head.net.0.bias", torch.zeros(3), "local_sap_head.net.0.bias has shape (3,)"),
    ],
)
def test_a_wrong_tensor_is_named(imported, name, tensor, message):
    code, _, errors = imported(
        {key: each for key, each in (scalevln_file(TINY) | {name: tensor}).items() if each is not None}
    )
    assert (code, message in errors) == (2, True)


def test_reverie_needs_an_object_head(imported):
    code, _, errors = imported(duet_file(TINY), "reverie")
    assert (code, "og_head" in errors) == (2, True)
