"""PPO and its group-relative form."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from tests.tiny import DUET, HAMT, MAPPING, POINTING, drone_and_policy, flight_config, run_config, world_and_policy

from gela_agent import RecurrentConfig, losses
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.registry import policy_class
from gela_envs import Behaviour, Ending, InputError, rollout
from gela_training import Batch, Imitate, Objective, RlConfig, train
from gela_training.engine.learner import Learner, replay_threads
from gela_training.stages.reinforcement import PpoLoss, with_group_advantages
from gela_training.stages.stage import StageConfig

REUSING = {"batch_size": 4, "batches_per_collection": 2, "epochs": 2, "kl_weight": 1, "group_size": 4}
AGENTS = {
    "hamt": lambda: world_and_policy(HAMT, max_steps=5),
    "pointer": lambda: world_and_policy(POINTING, max_steps=5),
    "duet": lambda: world_and_policy(DUET, kind="map"),
    "map": lambda: world_and_policy(MAPPING, kind="map"),
    "objects": lambda: world_and_policy(MAPPING, kind="map", task="reverie"),
    "drone": lambda: drone_and_policy(AerialGela, replace(POINTING, text_positions=300), max_steps=20),
    "cma": lambda: drone_and_policy(policy_class("cma"), RecurrentConfig(16), max_steps=20),
}


class Ratios(Objective):
    def __init__(self):
        self.seen = []

    def losses(self, replay):
        self.seen += (ratios := PpoLoss(temperature=0.7).ratios(replay)).tolist()
        return {"ratios": ratios.sum()}


def logged(folder, name):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if name in row]


@pytest.mark.matrix
@pytest.mark.parametrize("name", AGENTS)
def test_unchanged_weights_give_ratios_of_one_beside_a_batch_with_dropout(name):
    world, policy = AGENTS[name]()
    own = list(rollout(world, policy, range(0, 36, 3), Behaviour(temperature=0.7)))
    acted, dropped = Ratios(), Ratios()
    batches = [Batch(own, [Imitate()]), Batch(own, [acted], as_acted=True), Batch(own, [dropped])]
    with replay_threads(2) as threads:
        Learner(policy, StageConfig(), 10**6, threads).backpropagate(batches, seed=0)
    assert acted.seen == pytest.approx([1] * sum(each.decisions for each in own), abs=1e-3)
    assert name == "cma" or dropped.seen != pytest.approx(acted.seen, abs=0.01)  # CMA has no dropout


def test_a_ratio_past_the_clip_is_pushed_only_back():
    ratios = torch.tensor([1.3, 1.3, 0.7, 0.7, 1.1], requires_grad=True)
    losses.clipped_policy_loss(ratios, torch.tensor([2.0, -2, 2, -2, 2]), 0.2).backward()
    assert ratios.grad.tolist() == [0, 2, -2, 0, -2]


def test_the_divergence_is_pytorchs_over_the_actions_that_are_not_masked():
    anchor, logits = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.kl_div(logits.log_softmax(1), anchor.softmax(1), reduction="sum")
    anchor, logits = (torch.nn.functional.pad(each, (0, 1), value=-torch.inf) for each in (anchor, logits))
    found = losses.divergence(anchor, logits.requires_grad_())
    found.backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(logits.grad, (logits.softmax(1) - anchor.softmax(1)).detach())


@pytest.mark.parametrize("cut_short", [False, True])
def test_gae_runs_from_one_steps_surprise_to_the_whole_return(cut_short):
    rewards, values = np.split(np.random.default_rng(0).normal(size=12 + cut_short), [6])
    tail = values[6] if cut_short else 0
    near, half, far = (losses.generalised_advantages(rewards, values, 0.9, decay) for decay in (0, 0.5, 1))
    assert near == pytest.approx(rewards + 0.9 * np.append(values[1:6], tail) - values[:6])
    assert far == pytest.approx(losses.discounted_returns(rewards, tail, 0.9) - values[:6])
    assert half[0] == pytest.approx(near @ 0.45 ** np.arange(6))


def test_a_try_is_judged_against_the_others_at_its_instruction():
    world, _ = world_and_policy(HAMT)
    walks = sorted(rollout(world, None, [0, 3, 6] * 3, Behaviour()), key=lambda each: each.episode_id)
    totals = [0.1, 0.1, 0.1, 5, 5, 8, 0, 0, -3]
    paid = [
        msgspec.structs.replace(each, rewards=np.eye(each.decisions, dtype=np.float32)[-1] * total)
        for each, total in zip(walks, totals, strict=True)
    ]
    advantages = [each.targets["advantage"] for each in with_group_advantages(paid)]
    assert not np.concatenate(advantages[:3]).any()
    assert [each[0] * np.std([0, 0, 0, -1, -1, 2, 1, 1, -2]) for each in advantages[3:]] == pytest.approx(
        [-1, -1, 2, 1, 1, -2], rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "group"])
def test_the_kl_loss_is_from_the_weights_that_the_stage_began_with(tmp_path, method):
    train(replace(run_config(rl=1), rl=RlConfig(steps=6, method=method, **REUSING)), tmp_path / "whole")
    first, *later = logged(tmp_path / "whole", "loss/kl")
    assert first == pytest.approx(0, abs=1e-6)
    assert min(later) > 1e-6


def test_a_resume_with_other_settings_collects_other_episodes_anew(tmp_path, monkeypatch):
    seen, take = [], Batch.take
    monkeypatch.setattr(Batch, "take", lambda batch, *rest: (seen.append(batch.items), take(batch, *rest))[1])
    rl = RlConfig(2, 8, method="group", imitation_weight=0, epochs=4)
    train(replace(run_config(rl=1), rl=rl), tmp_path, stop_after=1)
    train(replace(run_config(rl=1), rl=replace(rl, method="ppo", kl_weight=1)), tmp_path, resume=True)
    assert [{each.weights_version for each in batch} for batch in seen] == [{0}, {1}]
    assert seen[0][0].episode_id not in {each.episode_id for each in seen[1]}


def test_a_collection_serves_until_its_recorded_version_is_too_old(tmp_path, monkeypatch):
    seen, take = [], Batch.take
    monkeypatch.setattr(Batch, "take", lambda batch, *rest: (seen.append(batch.items), take(batch, *rest))[1])
    rl = RlConfig(steps=6, method="ppo", imitation_weight=0, **REUSING)
    train(replace(run_config(imitation=1), rl=rl), tmp_path)
    assert [{each.weights_version for each in batch} for batch in seen[1:]] == [{1}] * 4 + [{5}] * 2
    epochs = [sorted(each.episode_id for each in seen[first] + seen[first + 1]) for first in (1, 3, 5)]
    assert epochs[0] == epochs[1]
    assert len({*epochs[0], *epochs[2]}) == 16


def test_the_tasks_metrics_are_paid_at_the_end_even_when_the_steps_run_out(tmp_path, monkeypatch):
    seen, take = [], Batch.take
    monkeypatch.setattr(Batch, "take", lambda batch, *rest: (seen.extend(batch.items), take(batch, *rest))[1])
    rl = RlConfig(1, 8, imitation_weight=0, reward_metrics=("ndtw", "ne"), world_reward_weight=0)
    train(replace(run_config(rl=1, max_steps=2), rl=rl), tmp_path)
    assert any(each.actions[-1] for each in seen)
    for each in seen:
        assert (each.ending, each.rewards[:-1].any()) == (Ending.STOPPED, False)
        assert each.rewards[-1] == pytest.approx(each.metrics["ndtw"] - each.metrics["ne"])
    assert logged(tmp_path, "reward") == pytest.approx([np.mean([each.rewards[-1] for each in seen])])


def test_only_the_group_form_does_without_a_critic(tmp_path):
    config = run_config(rl=1, policy="map", model=replace(MAPPING, critic_hidden=0))
    with pytest.raises(InputError, match=r"--rl\.method group"):
        train(replace(config, rl=RlConfig(1, 8, method="ppo")), tmp_path / "ppo")
    train(replace(config, rl=RlConfig(1, 8, method="group", imitation_weight=0)), tmp_path / "group")
    assert logged(tmp_path / "group", "gradient_norm")[0] > 0


def test_tries_that_all_score_alike_teach_nothing(tmp_path):
    rl = RlConfig(2, 8, method="group", imitation_weight=0, reward_metrics=("sr",), world_reward_weight=0)
    train(replace(flight_config(rl=1), max_steps=2, rl=rl), tmp_path)
    assert logged(tmp_path, "gradient_norm") == [0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 2}, "A2C has no epochs"),
        ({"world_reward_weight": 0}, "no reward"),
        ({"method": "group", "group_size": 1}, "group_size"),
        ({"reward_metrics": ("slp",)}, "spl"),
    ],
)
def test_settings_that_could_not_work_are_refused_before_training(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(replace(run_config(rl=1), rl=RlConfig(steps=1, **settings)), tmp_path / "run")
    assert not (tmp_path / "run").exists()
