from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tests.tiny import DRONE, SMALL, drone_and_policy, world_and_policy

from gela_agent import Decisions, Policy
from gela_agent.grounding.pointer import filtered, next_stops
from gela_agent.policies.drone.policy import AerialGela
from gela_envs import Behaviour, InputError, rollout
from gela_training import Batch, Replay, StageConfig
from gela_training.config.presets import PRESETS
from gela_training.engine.learner import Learner
from gela_training.evaluation.own_world import own_split
from gela_training.stages.pointing import ImitateAndPoint, fitting_columns, fitting_words


def test_a_jump_ends_at_the_first_stop_after_its_word():
    logits = torch.logit(torch.tensor([[0.5, 0.25, 0.5, 0.1, 0.9]]))
    first, jumps = next_stops(logits, torch.tensor([[True] * 4 + [False]]))
    torch.testing.assert_close(first[0], torch.tensor([0.5, 0.125, 0.1875, 0.1875, 0]))
    expected = [[0, 0.25, 0.375, 0.375, 0], [0, 0, 0.5, 0.5, 0], [0, 0, 0, 1, 0], [0, 0, 0, 1, 0]]
    torch.testing.assert_close(jumps[0, :4], torch.tensor(expected))


@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 9))
def test_the_filter_and_its_gradient_are_the_formulas(seed, words, steps):
    torch.manual_seed(seed)
    inputs = [torch.randn(2, *shape, requires_grad=True) for shape in ((words,), (steps, words), (steps, words))]
    belief, jumps = next_stops(inputs[0], torch.arange(words) < torch.tensor([[words], [-(-words // 2)]]))
    fast, plain = filtered(belief, inputs[1].sigmoid(), inputs[2], jumps), []
    for leaving, evidence in zip(inputs[1].sigmoid().unbind(1), inputs[2].unbind(1), strict=True):
        belief = (belief * (1 - leaving) + ((belief * leaving)[:, None] @ jumps)[:, 0]) * evidence.exp()
        plain.append(belief := belief / belief.sum(dim=1, keepdim=True))
    slow, weights = torch.stack(plain, dim=1), torch.randn_like(fast)
    torch.testing.assert_close(fast, slow)
    gradients = (torch.autograd.grad((each * weights).sum(), inputs, retain_graph=True) for each in (fast, slow))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("task", ["aerial", "r2r", "reverie"])
@torch.no_grad()
def test_the_pointer_is_the_same_in_a_replay_as_in_acting(task):
    in_the_air = task == "aerial"
    world, policy = (
        drone_and_policy(AerialGela, DRONE, max_steps=30) if in_the_air else world_and_policy(SMALL, task=task)
    )
    done = list(rollout(world, policy, range(0, 40, 7), Behaviour(teacher_share=0.85)))
    packed, stepped = policy.replay(done), Policy.replay(policy, done)
    torch.testing.assert_close((packed, packed.outputs), (stepped, stepped.outputs), atol=1e-4, rtol=0)
    for episode, belief in zip(done, packed.outputs["pointer"].split([each.states for each in done]), strict=True):
        torch.testing.assert_close(belief[:, : len(episode.instruction)].sum(dim=1), torch.ones(episode.states))


def test_a_long_flight_has_the_same_gradient_in_stretches():
    world, policy = drone_and_policy(AerialGela, replace(DRONE, dropout=0, feature_dropout=0))
    batches = [Batch(list(rollout(world, None, [0], Behaviour())), [ImitateAndPoint(1.0, 1.9)])]

    def gradient(budget):
        Learner(policy, StageConfig(clip_norm=1e9), budget).backpropagate(batches, seed=0)
        return {name: weight.grad for name, weight in policy.named_parameters() if weight.grad is not None}

    torch.testing.assert_close(gradient(10**9), gradient(400), atol=1e-4, rtol=1e-3)


def test_the_pointers_loss_goes_by_labels_or_else_by_the_teachers_progress():
    (flown,) = rollout(drone_and_policy(AerialGela, DRONE, max_steps=2)[0], None, [0], Behaviour())
    belief = torch.tensor([[0.5, 0.25, 0.25, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 1]])

    def loss(**changes):
        changed = [msgspec.structs.replace(flown, instruction=np.arange(4), **changes)]
        decisions = Decisions(torch.zeros(3, 8), outputs={"pointer": belief})
        return ImitateAndPoint().losses(Replay(changed, changed, decisions))["pointer"]

    near, middling, far = np.exp(-0.5 * (np.array([0.125, 0.375, 0.625]) / 0.2) ** 2)
    assert loss(targets={"words": np.array([[0, 1], [3, 4]])}) == pytest.approx(-np.log(0.5 * 0.5) / 2)
    vague = {"words": np.array([[1, 3], [3, 4]])}
    assert loss(targets=vague) == pytest.approx(-np.log(0.25 * (middling + far) * 0.5) / 2)
    first, second = 0.5 * near + 0.25 * (middling + far), 0.5 * (middling + near)
    assert loss(targets={}) == pytest.approx(-np.log(first * second) / 2)
    assert loss(targets={}, actions=flown.actions + 1) == pytest.approx(0, abs=1e-6)


def test_without_grounding_a_drones_labels_teach_it_nothing():
    world, policy = drone_and_policy(AerialGela, DRONE, max_steps=30)
    (flown,) = rollout(world, None, [0], Behaviour())
    bare = msgspec.structs.replace(flown, targets={"corner": flown.targets["corner"]})
    taught, untaught, unlabelled = (
        ImitateAndPoint(grounded=grounded).losses(Replay([each], [each], policy.replay([each])))
        for grounded, each in ((True, flown), (False, flown), (True, bare))
    )
    assert taught["pointer"] != untaught["pointer"]
    assert untaught == {name: loss for name, loss in unlabelled.items() if name != "sights"}


def test_a_slower_pace_keeps_the_pointer_on_early_words_for_longer():
    (flown,) = rollout(drone_and_policy(AerialGela, DRONE, max_steps=3)[0], None, [0], Behaviour())
    bare = msgspec.structs.replace(flown, instruction=np.arange(6), targets={})
    assert fitting_words(bare, 6, pace=2).argmax(axis=1).tolist() == [0, 1, 5]


def test_a_doubted_phrase_rules_out_no_word():
    (flown,) = rollout(drone_and_policy(AerialGela, DRONE, max_steps=1)[0], None, [0], Behaviour())
    sure = msgspec.structs.replace(flown, instruction=np.arange(4), targets={"words": np.array([[1, 2]])})
    doubted = msgspec.structs.replace(sure, targets=sure.targets | {"doubt": np.array([0.25])})
    assert [fitting_words(each, 4, 1).tolist() for each in (sure, doubted)] == [[[0, 1, 0, 0]], [[0.25, 1, 0.25, 0.25]]]
    assert "doubt" not in flown.targets


def test_a_drone_is_taught_where_things_are_by_labels_or_else_by_its_legs_end():
    (flown,) = rollout(drone_and_policy(AerialGela, DRONE, max_steps=2)[0], None, [0], Behaviour())
    labelled = msgspec.structs.replace(flown, targets={"sights": np.array([[0.1, -1], [0.74, 2]])})
    assert fitting_columns(labelled, 5).tolist() == [[[1, 0, 0, 0, 0], [1] * 5], [[0, 0, 1, 1, 0], [0, 0, 0, 0, 1]]]
    bare = msgspec.structs.replace(flown, targets={"corner": np.array([[2, 50], [0, 50]])})
    assert fitting_columns(bare, 5)[:, 0].tolist() == [[0, 0, 0, 0, 1], [0, 1, 1, 0, 0]]


def test_no_preset_counts_sentences_and_a_pointer_refuses_to():
    assert not [name for name, recipe in PRESETS.items() if recipe().model.clause_ends]
    with pytest.raises(InputError, match=r"Pass --model\.no-pointer"):
        replace(SMALL, clause_ends=(",",))


def test_a_run_is_scored_in_its_own_kind_of_city():
    runs = ("aerial-cpu", "cities-demo", "aerial-cpu-pilot")
    assert [own_split(PRESETS[name]()) for name in runs] == ["val_unseen", "short_val_unseen", "pilot_val_unseen"]
