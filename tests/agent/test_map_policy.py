from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.tiny import DUET, MAPPING, SMALL, world_and_policy

from gela_agent import Policy, load_policy, save_policy
from gela_agent.backbone.moments import Moment
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.grounding.matching import WordViewMatching
from gela_agent.policies.map.fusion import Choices, duet_local_scores, route_scores
from gela_agent.policies.map.graph import GraphMap
from gela_envs import Behaviour, Ending, InputError, rollout
from gela_training import evaluate

CONFIGS = {
    "duet": DUET,
    "small": MAPPING,
    "pointer": replace(MAPPING, pointer=True, fusion="avg", learned_return=False, graph_attention=False),
}


@pytest.mark.parametrize("task", ["r2r", "reverie"])
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@torch.no_grad()
def test_replay_equals_acting_step_by_step(config, task):
    world, policy = world_and_policy(config, task=task, kind="map", max_steps=6)
    trajectories = list(rollout(world, policy, range(0, 48, 3), Behaviour(teacher_share=0.3)))
    assert max(each.decisions for each in trajectories) == 7
    packed, stepped = policy.replay(trajectories), Policy.replay(policy, trajectories)
    for ours, theirs in ((packed, stepped), (packed.outputs, stepped.outputs), (packed.acting, stepped.acting)):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.matrix
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_it_always_stops_and_only_revisits_to_do_so(config):
    world, policy = world_and_policy(config, kind="map", max_steps=5)
    walked = list(rollout(world, policy, range(60), Behaviour()))
    nodes = [each.observations["node"].tolist() for each in walked]
    assert {each.ending for each in walked} == {Ending.STOPPED}
    assert all(len(set(each[:-1])) == len(each) - 1 for each in nodes)
    assert 5 < sum(each[-1] in each[:-1] for each in nodes) < 60


@torch.no_grad()
def test_after_a_return_it_names_the_object_that_it_liked_there():
    world, policy = world_and_policy(DUET, task="reverie", kind="map", max_steps=5)
    checked = 0
    for walked in rollout(world, policy, range(40), Behaviour(greedy=True)):
        nodes, named = walked.observations["node"].tolist(), policy.replay([walked]).outputs["object"]
        if (first := nodes.index(nodes[-1])) < len(nodes) - 1 and named[first].isfinite().sum() > 1:
            assert walked.actions[-1] == 14 + named[first].argmax()
            checked += 1
    assert checked > 3


@torch.no_grad()
def test_an_episode_that_follows_another_takes_its_panoramas():
    world, policy = world_and_policy(DUET, kind="map")
    (walked,) = rollout(world, None, [0], Behaviour())
    ids, encoded = np.pad(walked.instruction, (0, 60 - len(walked.instruction))), []

    def at(*steps):
        return {name: rows[list(steps)] for name, rows in walked.observations.items()} | {
            "instruction": np.stack([ids] * len(steps))
        }

    first, (leader,) = policy.step(at(0), [None])
    policy.panorama.register_forward_hook(lambda _, __, output: encoded.append(len(output.moves)))
    both, _ = policy.step(at(1, 0), [leader, None])
    assert encoded == [1]
    torch.testing.assert_close(both.logits[1], first.logits[0], atol=1e-4, rtol=0)


def test_local_scores_on_a_map_worked_by_hand():
    """0 sees 1 and 2; then 1 sees 0 and 3. Tokens: STOP, 0, 1, 2, 3."""
    nodes = np.array([[0, 1, 2], [1, 0, 3]])
    graph = GraphMap.of(np.stack([nodes, np.ones((2, 3))], axis=1), np.array([2]), np.array([1]))
    seen = {"action_mask": np.ones((1, 7)), "candidate_node": nodes[1:], "node_step": np.zeros((1, 4))}
    choices, scores = Choices.of(graph, seen, True), torch.tensor([1.0, 20, 300, 4000, 50_000, 600_000])
    assert (choices.actions.tolist(), choices.open.tolist()) == ([0, 1, 0, 5, 2], [True, True, False, True, True])
    assert duet_local_scores(graph, choices, scores[3:])[[0, 3, 4]].tolist() == [4000, 50_000, 600_000]
    assert route_scores(graph, choices, scores[3:], scores)[[0, 1, 3, 4]].tolist() == [4000, 1 - 20, 300 - 20, 600_000]


@torch.no_grad()
def test_a_view_reads_only_the_words_that_it_shows():
    packing, matching = Packing(np.array([3]), torch.device("cpu")), WordViewMatching(4)
    words, vectors = Tokens(torch.randn(3, 4), packing), Tokens(torch.eye(3), packing)
    read = matching(torch.tensor([[0.0, 5, 0], [0, -1, 0]]), np.zeros(2, int), vectors, words)
    torch.testing.assert_close(read, torch.stack([16 * matching.words(matching.norm(words.values[1])), torch.zeros(4)]))


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@torch.no_grad()
def test_sap_trains_the_logits_that_it_acts_by(config):
    world, policy = world_and_policy(config, kind="map")
    (walked,) = rollout(world, None, [0], Behaviour())
    outputs = policy.outputs_at([Moment(walked, walked.instruction, t) for t in range(walked.decisions)])
    (logits, *branches), taught = outputs.logits, outputs.teacher_choices
    torch.testing.assert_close(logits, policy.replay([walked]).logits, atol=1e-4, rtol=0)
    assert (taught.tolist(), len(branches)) == (walked.actions.tolist(), 0 if config.fusion == "routes" else 2)


def test_a_checkpoint_brings_its_wrapper_to_any_indoor_task(tmp_path):
    _, policy = world_and_policy(MAPPING, kind="map")
    save_policy(policy, path := tmp_path / "policy.safetensors")
    assert load_policy(path).interface == policy.interface
    for task in ("r2r", "cvdn", "reverie"):
        assert evaluate(path, task, "val_unseen@8").metrics == evaluate(policy, task, "val_unseen@8").metrics


def test_a_policy_that_keeps_no_map_refuses_one():
    with pytest.raises(InputError, match="Leave out the wrapper map-moves"):
        evaluate(world_and_policy(SMALL)[1], "r2r", wrappers="map-moves")


def test_observations_of_no_walk_are_refused_before_they_index_anything():
    with pytest.raises(ValueError, match="not those of one walk"):
        GraphMap.of(np.array([[[0, 1], [0, 1]], [[5, 4], [0, 1]]]), np.array([2]), np.array([1]))
