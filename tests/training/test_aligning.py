"""The alignment of words with views: what it learns, and what the map policy's actions read of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.hub import require_model
from tests.tiny import MAPPING, run_config, world_and_policy

from gela_agent import Policy, load_policy
from gela_agent.checkpoint import read_notes
from gela_agent.grounding import word_alignment
from gela_agent.grounding.word_alignment import route_evidence, views_along
from gela_envs import Behaviour, InputError, rollout
from gela_envs.language.hub import PHRASE_MODEL
from gela_training import AlignConfig, Batch, Imitate, train
from gela_training.runs.run import Run

WORDED = replace(MAPPING, word_vectors=PHRASE_MODEL)
GROUNDED = replace(WORDED, alignment_rank=8)


@pytest.fixture
def vectors():
    require_model(PHRASE_MODEL)


def test_a_word_is_explained_by_the_views_near_its_place_in_the_text():
    world, _ = world_and_policy(MAPPING, kind="map")
    walks = list(rollout(world, None, [0, 30], Behaviour()))
    seen = {"candidate_view": np.concatenate([each.observations["candidate_view"] for each in walks])}
    states, views = views_along(seen, np.concatenate([each.actions for each in walks]))
    evidence = torch.randn(len(states), len(world.vocabulary.tokens), generator=torch.Generator().manual_seed(0))
    expected, rows = 0, iter(evidence.numpy())
    for each in walks:
        own = np.array([next(rows) for _ in range(2 * each.decisions - 1)])  # places, with the moves between them
        shares = np.ceil(np.arange(len(own)) / 2) / (each.decisions - 1)
        for place, word in enumerate(each.instruction):
            near = np.exp(-0.5 * ((shares**2 - place / len(each.instruction)) / 0.3) ** 2)
            expected += np.log(near @ np.exp(own[:, word]) / near.sum())
    assert route_evidence(evidence, walks, states, views, 2, 0.3).item() == pytest.approx(expected, rel=1e-4)


def test_naming_an_object_looks_at_its_view():
    seen = {"candidate_view": np.array([[0, 7], [0, 8], [0, 9]]), "object_view": np.array([[1, 2], [3, 4], [5, 6]])}
    states, views = views_along(seen, np.array([1, 9, 3]))  # a move, a far node, and the second object
    assert (states.tolist(), views.tolist()) == ([0, 0, 1, 2, 2], [-1, 7, -1, -1, 6])


@pytest.mark.slow
@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_it_replays_as_it_acts_in_either_precision_and_never_waits_for_a_device(task):
    world, policy = world_and_policy(GROUNDED, task=task, kind="map", max_steps=6)
    walked = list(rollout(world, policy, range(0, 48, 3), Behaviour(teacher_share=0.3)))
    with torch.no_grad():
        torch.testing.assert_close(policy.replay(walked), Policy.replay(policy, walked), atol=1e-3, rtol=0)
    batch = Batch(walked, [Imitate()])
    exact = batch.take(policy, walked, 10**9)["imitation"]
    policy.precision = "bfloat16"
    assert batch.take(policy, walked, 10**9)["imitation"].item() == pytest.approx(exact.item(), rel=0.05)
    policy.precision = "float32"
    batch.take(policy.to("meta").train(), walked, 10**9)["imitation"].backward()
    assert policy.alignment_cues.words.weight.grad is not None
    assert all(weight.grad is None for weight in policy.alignment_cues.alignment.parameters())


@pytest.mark.usefixtures("vectors")
@torch.no_grad()
def test_a_word_that_the_route_has_shown_is_neither_new_nor_unseen(monkeypatch):
    world, policy = world_and_policy(GROUNDED, kind="map")
    (walk,) = rollout(world, None, [0], Behaviour())
    word, weights, weighed = walk.instruction[3], [], word_alignment._weighed

    def in_two_places(images, views, vectors):
        evidence = torch.zeros(len(views), len(vectors))
        evidence[np.flatnonzero(views < 0)[[1, 3]], word] = 5
        return evidence

    monkeypatch.setattr(policy.alignment_cues.alignment, "forward", in_two_places)
    monkeypatch.setattr(policy.alignment_cues.alignment, "gates", lambda vectors: torch.ones(len(vectors)))
    monkeypatch.setattr(word_alignment, "_weighed", lambda *given: (weights.append(given[0][:, 3]), weighed(*given))[1])
    policy.replay([walk])
    shown, unseen, new = weights
    assert ((shown > 1).sum(), (new > 1).nonzero().tolist()) == (2, (shown > 1).nonzero().tolist()[:1])
    assert (unseen > 0.5).tolist() == [True] + [False] * (walk.decisions - 1)


@pytest.mark.slow
@pytest.mark.usefixtures("vectors")
def test_aligning_a_trained_policy_teaches_it_unseen_houses_words_and_leaves_its_actions(tmp_path):
    config = run_config(imitation=1, policy="map", model=WORDED)
    plain = load_policy(first := train(config, tmp_path / "plain"))
    validation = replace(config.validation, split="val_unseen", episodes=100)
    config = replace(
        config, model=GROUNDED, init=str(first), stages=("align",), validation=validation, align=AlignConfig(1)
    )
    losses = []
    for steps in (1, 60):
        train(replace(config, align=AlignConfig(steps, 32)), run := tmp_path / str(steps))
        losses.append(read_notes(Run(run).pretrained)["validation"]["align"])
    assert losses[1] < min(losses[0], 0) - 1

    world, _ = world_and_policy(WORDED, kind="map")
    walks, aligned = list(rollout(world, None, range(6), Behaviour())), load_policy(Run(run).last)
    for each in (plain, aligned):
        each.eval().attach(world)
    torch.testing.assert_close(aligned.replay(walks).logits, plain.replay(walks).logits)
    later = train(run_config(imitation=1, policy="map", model=WORDED, init=str(run)), tmp_path / "later")
    torch.testing.assert_close(*(each.alignment_cues.alignment.state_dict() for each in (load_policy(later), aligned)))


@pytest.mark.parametrize(
    ("model", "features", "message"),
    [
        (MAPPING, None, "alignment-rank can be aligned"),
        (replace(MAPPING, alignment_rank=4), None, "needs --model.word-vectors"),
        (replace(MAPPING, alignment_rank=4), "none", "no features"),
    ],
)
def test_what_it_lacks_is_named(tmp_path, model, features, message):
    with pytest.raises(InputError, match=message):
        train(
            run_config(imitation=1, policy="map", model=model, features=features, align=AlignConfig(1)), tmp_path / "r"
        )
