"""Training the map policy."""

from dataclasses import replace

import pytest
import torch
from tests.tiny import DUET, MAPPING, run_config, world_and_policy

from gela_agent.checkpoint import Checkpoint
from gela_agent.initial_weights import weights_from
from gela_envs import Behaviour, InputError, rollout
from gela_training import ActorCritic, Imitate, Replay, ValidationConfig, evaluate, train
from gela_training.stages.imitation import until_goal


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_an_episode_is_cut_where_the_teacher_first_ends_it(task):
    world, policy = world_and_policy(DUET, task=task, kind="map")
    walked = list(rollout(world, policy, range(40), Behaviour(teacher_share=0.6)))
    endings = {0, *range(14, policy.interface.actions - policy.interface.map_nodes)}
    for whole, cut in zip(walked, map(until_goal, walked), strict=True):
        assert not endings & set(cut.teacher_actions[:-1].tolist())
        nodes = cut.observations["node"][: cut.decisions].tolist()
        assert len(set(nodes)) == len(nodes)
        if cut.decisions < whole.decisions:
            assert cut.teacher_actions[-1] in endings or whole.observations["node"][cut.decisions] in nodes
            assert len(cut.observations["node"]) == cut.states
    assert sum(until_goal(each).decisions < each.decisions for each in walked) > 2


def test_rl_can_replay_with_dropout_the_ending_that_was_acted():
    world, policy = world_and_policy(DUET, kind="map")
    walked = list(rollout(world, policy, range(40), Behaviour()))
    losses = ActorCritic().losses(Replay(walked, walked, policy.train().replay(walked)))
    assert torch.stack(list(losses.values())).isfinite().all()


def test_rounds_cannot_be_added_before_those_of_a_later_stage(tmp_path):
    config = run_config(dagger=2)
    train(config := replace(config, stages=("dagger", replace(config.dagger, steps=1))), tmp_path)
    with pytest.raises(InputError, match="already has rounds"):
        train(replace(config, dagger=replace(config.dagger, steps=4)), tmp_path, resume=True)


def test_a_return_that_duet_has_no_logit_for_is_not_imitated():
    world, policy = world_and_policy(DUET, kind="map")
    walked = list(rollout(world, policy, range(40), Behaviour(teacher_share=0.6)))
    replay = Replay(walked, walked, policy.replay(walked))
    chances = replay.logits.log_softmax(dim=1)[range(replay.batch_steps), replay.target("teacher_action")]
    assert chances.isinf().any()
    assert Imitate().losses(replay)["imitation"].item() == pytest.approx(
        -chances[chances.isfinite()].sum().item() / 40, rel=1e-4
    )


@pytest.mark.learning
def test_it_learns_to_navigate_unseen_houses(tmp_path):
    quiet = replace(MAPPING, hidden=32, feed_forward=64, text_layers=0, dropout=0, feature_dropout=0, mirror_rate=0)
    config = run_config(imitation=1, policy="map", model=quiet, validation=ValidationConfig(episodes=8))
    best = train(
        replace(config, imitation=replace(config.imitation, steps=450, batch_size=24, learning_rate=4e-3)), tmp_path
    )
    trained, random = (evaluate(each, "r2r", "val_unseen@300").metrics["ndtw"] for each in (best, "random"))
    assert trained > random + 0.1


def test_first_weights_may_lack_a_critic_only_if_their_model_has_none(tmp_path):
    bare, policy = (world_and_policy(replace(DUET, critic_hidden=size), kind="map")[1] for size in (0, 8))
    weights_from(None, Checkpoint.of(bare, tmp_path)).give(policy)
    damaged = replace(Checkpoint.of(policy, tmp_path), weights=bare.state_dict())
    with pytest.raises(InputError, match=r"critic\.0\.weight is absent in the file"):
        weights_from(None, damaged).give(policy)
