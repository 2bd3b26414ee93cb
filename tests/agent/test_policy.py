from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.tiny import HAMT, SMALL, world_and_policy

from gela_agent import Policy, load_policy, noise, save_policy
from gela_agent.checkpoint import Checkpoint
from gela_envs import Behaviour, Ending, InputError, rollout
from gela_envs.language.vocabulary import Vocabulary

CONFIGS = {
    "r2r": HAMT,
    "cvdn": replace(HAMT, text_sees_vision=False),
    "both contexts": replace(HAMT, action_context="both", pre_norm=True),
    "small": SMALL,
    "numbered clauses": replace(SMALL, pointer=False, clause_ends=(".", ",", "then")),
}


@pytest.mark.parametrize("observation", ["indices", "features"])
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@torch.no_grad()
def test_replay_equals_acting_step_by_step(config, observation):
    world, policy = world_and_policy(config, observation=observation, max_steps=5)
    trajectories = list(rollout(world, policy, range(0, 36, 3), Behaviour()))
    assert {trajectory.ending for trajectory in trajectories} == {Ending.STOPPED, Ending.OUT_OF_STEPS}
    packed, stepped = policy.replay(trajectories), Policy.replay(policy, trajectories)
    torch.testing.assert_close(packed, stepped, atol=1e-5, rtol=0)
    for trajectory, logits in zip(
        trajectories, packed.acting_logits.split([t.states for t in trajectories]), strict=True
    ):
        log_probs = logits.log_softmax(-1)[range(trajectory.decisions), trajectory.actions]
        np.testing.assert_allclose(log_probs, trajectory.log_probs, atol=1e-5)


def test_without_backtracking_it_never_returns():
    def returns(backtrack):
        world, policy = world_and_policy(replace(SMALL, backtrack=backtrack))
        routes = ([row[0] for row in each.route] for each in rollout(world, policy, range(40), Behaviour()))
        return sum(len(route) - len(set(route)) for route in routes)

    assert returns(True) > returns(False) == 0


def test_frozen_parts_get_no_gradient_but_the_token_types_do():
    world, policy = world_and_policy(replace(HAMT, freeze_text=True, freeze_history=True))
    policy.train().replay(list(rollout(world, None, range(2), Behaviour()))).values.sum().backward()
    trained = {name for name, weight in policy.named_parameters() if weight.grad is not None}
    assert "network.token_types.weight" in trained
    assert not [name for name in trained if name.startswith(("network.text.", "history."))]


def test_the_papers_model_has_the_published_number_of_weights():
    _, small = world_and_policy(HAMT)
    with torch.device("meta"):
        policy = type(small)(replace(small.interface, feature_width=768, vocabulary_size=30522), type(HAMT)())
    assert sum(weight.numel() for weight in policy.parameters()) == 170_393_089 + 394_241


def test_dropout_keeps_the_mean_and_follows_its_seed():
    def dropped(seed):
        with noise.seeded(seed):
            return noise.drop(torch.ones(300, 333), 0.4, training=True)

    assert (dropped(0) == 0).float().mean() == pytest.approx(0.4, abs=0.01)
    assert dropped(0).mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropped(0), dropped(0))
    assert not torch.equal(dropped(0), dropped(1))


def test_a_checkpoint_brings_back_the_whole_policy(tmp_path):
    _, policy = world_and_policy(SMALL)
    save_policy(policy, tmp_path / "policy.safetensors")
    loaded = load_policy(tmp_path / "policy.safetensors")
    assert (loaded.config, loaded.interface) == (policy.config, policy.interface)
    torch.testing.assert_close(loaded.state_dict(), policy.state_dict(), atol=0, rtol=0)


def test_bad_checkpoints_are_named(tmp_path):
    path, (_, policy) = tmp_path / "policy.safetensors", world_and_policy(SMALL)
    save_policy(policy, path)
    whole = path.read_bytes()
    with pytest.raises(InputError, match=r"does not fit this model: network\."):
        Checkpoint.read(path).load_into(world_and_policy(HAMT)[1])
    path.write_bytes(whole.replace(b'version":"4"', b'version":"9"'))
    with pytest.raises(InputError, match="format version 9"):
        load_policy(path)
    path.write_bytes(whole[:-9])
    with pytest.raises(InputError, match="not a whole checkpoint"):
        load_policy(path)


def test_twins_that_share_a_panoramas_summary_answer_as_they_do_alone():
    world, policy = world_and_policy(HAMT, 6)
    walked = list(rollout(world, None, range(6), Behaviour()))
    alone = torch.cat([policy.replay([each]).logits for each in walked])
    torch.testing.assert_close(policy.replay(walked).logits, alone, atol=1e-4, rtol=1e-4)


def test_a_large_batch_goes_through_in_pieces_with_the_same_answers(monkeypatch):
    world, policy = world_and_policy(HAMT)
    walked = list(rollout(world, None, range(4), Behaviour()))
    whole = policy.replay(walked).logits
    monkeypatch.setattr("gela_agent.backbone.layers._CPU_PIECE_VALUES", 50 * HAMT.feed_forward)
    torch.testing.assert_close(policy.replay(walked).logits, whole, atol=1e-4, rtol=1e-4)


def test_the_same_words_in_another_order_are_refused():
    world, policy = world_and_policy(SMALL)
    *rest, last_but_one, last = world.vocabulary.tokens
    swapped = world.options.changed(tokenizer=Vocabulary((*rest, last, last_but_one))).open()
    with pytest.raises(InputError, match="knows other words"):
        policy.attach(swapped)
