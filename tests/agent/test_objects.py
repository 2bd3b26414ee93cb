"""GELA's object head."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from tests.tiny import HAMT, SMALL, run_config, world_and_policy

from gela_agent import Policy, load_policy
from gela_envs import Behaviour, InputError, rollout
from gela_training import ImitationConfig, PretrainConfig, evaluate, train
from gela_training.runs.run import Run


@pytest.mark.parametrize("config", [HAMT, SMALL], ids=["paper", "small"])
def test_replay_equals_acting_and_objects_only_divide_the_chance_of_stopping(config):
    world, policy = world_and_policy(config, task="reverie", max_steps=5)
    walked = list(rollout(world, policy, range(0, 40, 5), Behaviour(teacher_share=0.7)))
    walked[0].observations["action_mask"][0, 14:] = 0  # in the houses, every viewpoint has objects
    with torch.no_grad():
        replayed, stepped = policy.replay(walked), Policy.replay(policy, walked)
    torch.testing.assert_close(replayed._asdict(), stepped._asdict(), atol=1e-4, rtol=1e-4)
    learnt, acting = replayed.logits.softmax(dim=1), replayed.acting.softmax(dim=1)
    torch.testing.assert_close(learnt[:, 1:14], acting[:, 1:14])
    offered = replayed.outputs["object"].isfinite().any(dim=1)
    assert 0 < offered.sum() < len(offered)
    best = acting[:, 14:].gather(1, replayed.outputs["object"].argmax(dim=1, keepdim=True))[:, 0]
    torch.testing.assert_close(torch.where(offered, best, acting[:, 0]), 1 - learnt[:, 1:14].sum(dim=1))


@pytest.mark.slow
@pytest.mark.parametrize("with_file", [False, True], ids=["boxes", "features"])
def test_it_learns_which_object_the_words_name(toy, tmp_path, with_file):
    boxes = {name: {"visible_pos": [view], "bbox2d": [[270, 190, 99, 99]]} for name, view in (("1", 12), ("2", 18))}
    toy.write("R2R/objects/line.json", {"B": boxes})
    errands = [toy.path(1, "AB", id=f"1_{n}", objId=n, instructions=[word]) for n, word in ((1, "cafe"), (2, "towel"))]
    for split in ("train", "val_seen"):
        toy.write(f"REVERIE/annotations/REVERIE_{split}.json", errands)
    with h5py.File(path := toy.root / "objects.hdf5", "w") as file:  # where only the features tell them apart
        alike = {"obj_ids": ["1", "2"], "directions": [[0, 0]] * 2, "sizes": [[9, 9]] * 2}
        file.create_dataset("line_B", data=np.eye(2, 5)).attrs.update(alike)
    data, options = {"data": toy.root, "features": toy.features}, {"object_features": path} if with_file else {}
    stage = ImitationConfig(steps=120, batch_size=4, learning_rate=5e-3, objectives=("object",))
    model = replace(SMALL, hidden=32, dropout=0, feature_dropout=0, mirror_rate=0)
    config = run_config(rl=1, task="reverie", model=model, tokenizer=str(toy.vocabulary), options=options, **data)
    train(replace(config, imitation=stage), tmp_path / "run")
    assert evaluate(Run(tmp_path / "run").last, "reverie", "train", **data, **options).metrics["rgs"] == 1
    if with_file:
        with pytest.raises(InputError, match="--object-features"):
            evaluate(tmp_path / "run", "reverie", "train", **data, object_features=None)


@pytest.mark.slow
def test_policies_pass_between_r2r_and_reverie(tmp_path):
    train(run_config(imitation=1), tmp_path / "r2r")
    assert evaluate(tmp_path / "r2r", "reverie", "val_seen", max_steps=2).metrics["rgs"] == 0
    pretraining = PretrainConfig(steps=8, batch_size=4, mrc=0, gel=0, validation_samples=4)
    config = run_config(imitation=1, task="reverie", init=str(tmp_path / "r2r"), pretrain=pretraining)
    first, second = load_policy(Run(tmp_path / "r2r").best), load_policy(train(config, tmp_path / "run", stop_after=0))
    torch.testing.assert_close(second.network.state_dict(), first.network.state_dict())
    train(config, tmp_path / "run", resume=True)
    assert "sap" in evaluate(tmp_path / "run", "reverie", "val_seen", max_steps=8, analysis=True).metrics
    assert "rgs" not in evaluate(tmp_path / "run", "r2r", "val_seen", max_steps=2).metrics
