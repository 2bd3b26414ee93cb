"""Pre-training, the analysis and the report run the network that acts, in every preset's model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.hub import require_model
from tests.tiny import DRONE, MAPPING, SIZES, SMALL, drone_and_policy, world_and_policy

from gela_agent import Policy
from gela_agent.backbone.moments import Moment
from gela_agent.grounding.attention import effective_attention, phrase_attention
from gela_agent.interface import ProxySizes
from gela_agent.policies.drone.policy import AerialGela
from gela_envs import Behaviour, rollout
from gela_envs.contracts.landmarks import Sighting
from gela_training.config.presets import PRESETS


def preset_models():
    """Each kind of network once, under the name of the first preset that has it."""
    named = {}
    for name, recipe in PRESETS.items():
        config = recipe()
        if config.policy in ("gela", "map"):
            task = {"aerial": "aerial", "map2seq": "aerial", "reverie": "reverie"}.get(config.task, "r2r")
            layers = {name: min(getattr(config.model, name), 2) for name in ("cross_layers", "panorama_layers")}
            named.setdefault((task, config.policy, replace(config.model, **SIZES, **layers)), name)
    return {name: model for model, name in named.items()}


MODELS = preset_models() | {
    "objects": ("reverie", "gela", SMALL),
    "pointing map": ("r2r", "map", replace(MAPPING, pointer=True, fusion="avg")),
}


def policy_and_episodes(task, kind, model):
    """The policy has pre-training's heads."""
    if pretrained := model.text_encoder or model.word_vectors:
        require_model(pretrained)
    if task == "aerial":
        words = {"tokenizer": model.text_encoder} if model.text_encoder else {}
        world, plain = drone_and_policy(AerialGela, model, max_steps=12, **words)
    else:
        world, plain = world_and_policy(model, task=task, kind=kind)
    policy = type(plain)(replace(plain.interface, proxy=ProxySizes(300, 0)), model).eval().requires_grad_()
    policy.load_state_dict(plain.state_dict(), strict=False)
    policy.attach(world)
    return policy, list(rollout(world, None, [0, 30], Behaviour()))


def every_moment(episodes):
    return [Moment(each, each.instruction, step) for each in episodes for step in range(each.decisions)]


def weights_behind(policy, *tensors):
    weights = dict(policy.named_parameters())
    total = sum(each[each.isfinite()].sum() for each in tensors if each is not None)
    gradients = torch.autograd.grad(total, list(weights.values()), allow_unused=True, retain_graph=True)
    return {name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None}


def chances_of_moves(logits, observation):
    """Naming an object counts as stopping."""
    moves, objects = (observation.get(name, np.empty((0, 0))).shape[1] for name in ("candidate_view", "object_view"))
    chances = logits.softmax(dim=1)
    chances = torch.cat([chances[:, :1] + chances[:, moves : moves + objects].sum(1, keepdim=True), chances[:, 1:]], 1)
    return torch.cat([chances[:, :moves], chances[:, moves + objects :]], dim=1)


@pytest.mark.parametrize("name", MODELS)
def test_a_moment_has_the_logits_and_the_weights_of_acting(name):
    policy, episodes = policy_and_episodes(*MODELS[name])
    decided = np.concatenate([np.arange(each.states) < each.decisions for each in episodes])
    acted, replayed = Policy.replay(policy, episodes), policy.replay(episodes)
    outputs = policy.outputs_at(every_moment(episodes), attention=True)
    found = chances_of_moves(outputs.logits[0], episodes[0].observations)
    for expected in (acted, replayed):
        chances = chances_of_moves(expected.logits[decided], episodes[0].observations)
        torch.testing.assert_close(found, chances, atol=1e-4, rtol=1e-3)

    acting = weights_behind(policy, acted.logits)
    assert weights_behind(policy, outputs.logits[0], outputs.vision, *outputs.attention) <= acting
    # These layers let the words see the views, for the proxy heads alone.
    word_layers = (f"network.layers.{policy.config.cross_layers - 1}.text.", "word_branches.")
    pretraining = policy.outputs_at(every_moment(episodes), every_view=True)
    trained = weights_behind(policy, pretraining.words, pretraining.views())
    assert {each for each in trained - acting if not each.startswith(word_layers)} == set()
    grounding = ("pointer.", "search.", "steering.", "alignment_cues.", "matching.")
    assert {each for each in acting if each.startswith(grounding)} <= trained


@torch.no_grad()
def test_a_drone_without_patch_tokens_is_shown_looking_where_its_pointers_words_match():
    world, policy = drone_and_policy(AerialGela, DRONE, max_steps=40)
    policy.search.queries.weight *= 100  # so that its matches are far from even
    (flown,) = rollout(world, None, [0], Behaviour())
    acted = policy.replay([flown]).outputs
    first_words, last_word = np.arange(len(flown.instruction) - 1), np.array([len(flown.instruction) - 1])
    heat = phrase_attention(policy, flown, [first_words, last_word], "paper").heat
    in_columns = acted["sights"][: flown.decisions, :, :-1].sum(dim=1)
    np.testing.assert_allclose(
        heat[0, 0].reshape(policy.interface.eyes.grid).sum(axis=0), in_columns[0] / in_columns[0].sum(), atol=1e-4
    )
    at_the_end = (acted["pointer"][: flown.decisions, last_word[0]] >= 0.1).tolist()
    assert (heat[:, 1].any(axis=1).tolist(), at_the_end[0]) == (at_the_end, False)


@pytest.mark.parametrize(("kind", "model"), [("gela", SMALL), ("map", MAPPING)])
@torch.no_grad()
def test_a_policy_that_sees_only_its_candidates_is_shown_looking_only_at_them(kind, model):
    world, policy = world_and_policy(model, kind=kind)
    (walked,) = rollout(world, None, [0], Behaviour())
    maps = phrase_attention(policy, walked, [np.array([1, 2])], "paper")
    seen = walked.observations
    for step, heat in enumerate(maps.heat[:, 0]):
        candidates = 1 + np.flatnonzero(seen["action_mask"][step, 1 : seen["candidate_view"].shape[1]])
        assert set(np.flatnonzero(heat)) == set(seen["candidate_view"][step, candidates])
    shown, hidden = np.flatnonzero(maps.heat[0, 0]), np.flatnonzero(maps.heat[0, 0] == 0)
    sightings = [Sighting(0, np.array([1, 2]), views, (0, 0, 1, 1)) for views in (shown, hidden)]
    to_landmark, to_phrase = effective_attention(policy, every_moment([walked])[:1] * 2, sightings)
    assert (to_landmark.tolist(), np.isnan(to_phrase).tolist()) == (pytest.approx([1, 0]), [False, True])
