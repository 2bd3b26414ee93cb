"""What no tensor of a released file tells: its task, its mode, its tokenizer and its length of text."""

import json

import pytest
import torch
from tests.hub import require_model
from tests.released import TINY, after_a_step, duet_file, fine_tuning_file, pretraining_file, scalevln_file

from gela_agent import load_policy
from gela_agent.importers.importing import import_policy
from gela_core.files import write_lines
from gela_envs.language.hub import XLM_R
from gela_training.runs.run import Run

WORDS = "module.vln_bert.embeddings.word_embeddings.weight"
IDLE_TEXT_BLOCK = "x_layers.1.lang_"


@pytest.fixture
def imported(gela, tmp_path):
    """Gives the policy, or the message of a refusal."""

    def run(content, task, *flags):
        (path := tmp_path / "theirs/ckpts/best_val_unseen").parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, path)
        code, _, errors = gela("import", path, "--task", task, "--out", tmp_path / task, *flags)
        assert code in (0, 2)
        return errors if code else load_policy(Run(tmp_path / task).best)

    return run


@pytest.mark.parametrize(
    ("task", "sees_vision", "tokens", "eps"),
    [("r2r", True, 60, 1e-12), ("r4r", False, 100, 1e-12), ("cvdn", False, 100, 1e-12), ("rxr", False, 250, 1e-5)],
)
def test_each_task_has_the_network_and_text_of_hamts_script(imported, task, sees_vision, tokens, eps):
    policy = imported(fine_tuning_file(TINY | {"places": 514}), task)
    assert (policy.interface.task, policy.interface.max_tokens) == (task, tokens)
    assert policy.config.text_sees_vision == sees_vision
    assert (policy.network.text.norm.eps, policy.network.layers[0].across.norm.eps) == (eps, eps)


def test_the_optimisers_state_tells_whether_text_saw_vision(imported, tmp_path):
    assert "--task r2r." in imported(after_a_step(fine_tuning_file(TINY)), "r4r")
    content = after_a_step(fine_tuning_file(TINY), idle=IDLE_TEXT_BLOCK)
    assert "with no_lang_ca, so it is not for r2r. Import it with --task r4r or" in imported(content, "r2r")
    assert not imported(content, "r4r").config.text_sees_vision
    as_first_weights = import_policy(tmp_path / "theirs/ckpts/best_val_unseen", None, "r2r")
    assert not as_first_weights.config.text_sees_vision


def test_the_word_table_tells_rxrs_model_from_the_others(imported):
    assert "BERT's word table" in imported(fine_tuning_file(TINY | {"words": 30522}), "rxr")
    assert "--task rxr" in imported(fine_tuning_file(TINY | {"words": 250002, "hidden": 4}), "r2r", "--heads", 1)


def test_the_runs_saved_arguments_tell_the_rest(imported, tmp_path):
    saved = {"dataset": "r4r", "no_lang_ca": False, "act_pred_token": "ob_hist", "max_instr_len": 80, "lr": 1e-5}
    (tmp_path / "theirs/logs").mkdir(parents=True)
    (tmp_path / "theirs/logs/training_args.json").write_text(json.dumps(saved | {"ob_type": "cand"}))
    assert "names the dataset r4r" in imported(fine_tuning_file(TINY), "r2r")
    policy = imported(fine_tuning_file(TINY), "r4r")
    config = policy.config
    assert (config.text_sees_vision, config.action_context, config.candidates_only) == (True, "history", True)
    assert policy.interface.max_tokens == 80


def test_rxrs_pretraining_file_has_no_image_classifier(imported):
    content = {name: each for name, each in pretraining_file(TINY, False).items() if "image_classifier" not in name}
    policy = imported(content, "rxr")
    assert policy.interface.proxy.image_classes == 0
    assert torch.equal(policy.heads.mlm.bias[:3], content["mlm_head.predictions.bias"][[1, 0, 2]])


@pytest.mark.slow
def test_rxrs_model_reads_xlm_rs_own_rows_in_evaluation_and_in_training(gela, imported, toy, tmp_path):
    from tokenizers import Tokenizer

    require_model(XLM_R, "tokenizer.json")
    content = fine_tuning_file(TINY | {"words": 250002, "places": 514, "hidden": 8})
    policy, text = imported(content, "rxr", "--heads", 2), "बाएँ मुड़ें, then stop"
    (ours,), theirs = policy.interface.vocabulary.encode([text]), Tokenizer.from_pretrained(XLM_R).encode(text).ids
    assert torch.equal(policy.network.text.words.weight[ours], content["vln_bert"]["state_dict"][WORDS][theirs])

    line = {"instruction_id": 1, "path_id": 5, "scan": "line", "path": list("ABE"), "heading": 0, "language": "hi-IN"}
    for split in ("train", "val_seen"):
        write_lines(toy.root / f"RxR/annotations/rxr_{split}_guide.jsonl", [line | {"instruction": text}])
    data = ["--data", toy.root, "--features", toy.features]
    code, printed, _ = gela("eval", tmp_path / "rxr", "--task", "rxr", "--split", "val_seen", *data, "--json")
    assert (code, json.loads(printed)["episodes"]) == (0, 1)
    flags = [*data, "--init", tmp_path / "rxr", "--stop-after", 0, "--device", "cpu"]
    flags += ["--validation.held-out-scenes", 0, "--validation.split", "val_seen"]
    assert gela("train", "rxr-cpu", "--out", tmp_path / "run", *flags)[0] == 0
    started = load_policy(Run(tmp_path / "run").last)
    assert started.interface.vocabulary == policy.interface.vocabulary
    assert torch.equal(started.network.text.words.weight, policy.network.text.words.weight)


@pytest.mark.slow
def test_r4rs_model_is_evaluated_and_trained_further(gela, imported, toy, tmp_path):
    imported(fine_tuning_file(TINY), "r4r")
    for split in ("train", "val_seen"):
        toy.write(f"R4R/annotations/R4R_{split}_enc.json", [toy.path(1, "ABCBE", instr_encodings=[[101, 7, 102]])])
    data = ["--data", toy.root, "--features", toy.features]
    assert gela("eval", tmp_path / "r4r", "--task", "r4r", "--split", "val_seen", *data)[0] == 0
    flags = ["--task", "r4r", "--max-tokens", 100, "--max-steps", 30, "--device", "cpu"]
    flags += ["--init", tmp_path / "r4r", "--extra-split", None, "--validation.split", "val_seen", "--rl.steps", 1]
    assert gela("train", "r2r-paper", "--out", tmp_path / "run", *data, *flags, "--rl.batch-size", 1)[0] == 0
    assert not load_policy(Run(tmp_path / "run").last).config.text_sees_vision


@pytest.mark.parametrize(("idle", "fusion"), [(None, "avg"), ("local_sap", "global"), ("global_sap", "local")])
def test_duets_file_without_a_fusion_head_has_the_branches_that_were_trained(imported, idle, fusion):
    assert imported(after_a_step(without_fusion_head(), idle), "r2r").config.fusion == fusion


def test_duets_fusion_is_never_guessed(imported, toy):
    assert "--training-args" in imported(without_fusion_head(), "r2r")
    given = toy.write("args.json", {"fusion": "local", "max_instr_len": 80})
    policy = imported(without_fusion_head(), "r2r", "--training-args", given)
    assert (policy.config.fusion, policy.interface.max_tokens) == ("local", 80)


def test_duets_files_keep_their_own_text(imported):
    assert imported(duet_file(TINY | {"places": 512}), "r4r").interface.max_tokens == 200
    assert imported(scalevln_file(TINY | {"places": 512}, 12), "reverie").interface.max_tokens == 100
    assert "--task r2r" in imported(duet_file(TINY), "rxr")


def without_fusion_head():
    content = duet_file(TINY)
    tensors = content["vln_bert"]["state_dict"]
    content["vln_bert"]["state_dict"] = {name: each for name, each in tensors.items() if "sap_fuse" not in name}
    return content
