"""That the speed benchmark compares like with like. Nothing here is timed."""

from dataclasses import replace

import msgspec
import numpy as np
import torch
from benchmarks.speed import model
from benchmarks.speed.harness import Side, interleaved
from benchmarks.speed.plain import Plain
from benchmarks.speed.plain_map import PlainMap
from tests.tiny import DUET, HAMT, world_and_policy

from gela_envs import Behaviour, rollout
from gela_envs.contracts.rollout import replay
from gela_training import ActorCritic, Imitate, Replay


def test_the_plain_form_has_our_logits_values_and_losses():
    world, policy = world_and_policy(replace(HAMT, freeze_text=True, freeze_history=True), model.BATCH)
    wandering = rollout(world, policy, range(0, 900, 7), Behaviour(teacher_share=0.9))
    routes = {world.find(each.episode_id): each.actions.tolist() for each in wandering if each.actions[-1] == 0}
    routes = dict(sorted(routes.items())[: model.BATCH])
    walked = sorted(replay(world, routes, policy), key=lambda each: world.find(each.episode_id))
    assert [each.actions.tolist() for each in walked] == list(routes.values())
    assert len({each.decisions for each in walked}) > 2

    walked = [msgspec.structs.replace(each, teacher_actions=each.actions) for each in walked]
    steps, ours = Plain(policy).follow(world, routes), policy.replay(walked)
    states = [(step, row) for row in range(len(routes)) for step in steps if step.running[row]]
    torch.testing.assert_close(torch.stack([step.logits[row, :14] for step, row in states]), ours.logits)
    torch.testing.assert_close(torch.stack([step.values[row] for step, row in states]), ours.values)
    for plain, objective in (
        (model.plain_imitation, Imitate()),
        (model.plain_actor_critic, ActorCritic(model.PAPER.rl.discount, model.PAPER.rl.entropy_weight)),
    ):
        losses = objective.losses(Replay(walked, walked, ours))
        torch.testing.assert_close(plain(Plain(policy), steps), sum(losses.values()))


@torch.no_grad()
def test_the_plain_map_has_our_logits():
    world, policy = world_and_policy(DUET, 8, kind="map")
    walked = sorted(
        rollout(world, policy, range(0, 80, 10), Behaviour(0.6)), key=lambda each: world.find(each.episode_id)
    )
    assert max(each.actions.max() for each in walked) > 13  # a far node
    steps = PlainMap(policy).follow(world, {world.find(each.episode_id): each.actions.tolist() for each in walked})
    for row, each in enumerate(walked):
        for ours, plain in zip(policy.replay([each]).logits, steps, strict=False):
            finite = [logits[logits.isfinite()].sort().values for logits in (ours, plain[row])]
            torch.testing.assert_close(*finite, atol=1e-4, rtol=0)


def test_sides_take_turns_and_each_has_its_own_peak():
    order = []

    def side(name, megabytes):
        return Side(lambda: order.append(name) or np.ones(megabytes * 10**6, np.uint8).max())

    timings = interleaved({"a": side("a", 200), "b": side("b", 1)}, rounds=3)
    assert "".join(order) == "ab" + "ab" + "ba" + "ab"
    assert 150 < timings["a"].megabytes - timings["b"].megabytes < 250
