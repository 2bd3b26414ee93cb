"""The one trainer, in the air."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from tests.city import episode, write_split
from tests.hub import require_model
from tests.tiny import SMALL, drone_and_policy, flight_config, run_config

from gela_agent import load_policy
from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.policies.drone.policy import AerialGela
from gela_envs import Behaviour, Ending, InputError, rollout
from gela_envs.aerial.task import AERIAL
from gela_training import Batch, Imitate, evaluate, preset, train
from gela_training.config.presets import PRESETS
from gela_training.data.collector import Collector, Job
from gela_training.data.splits import Pool
from gela_training.data.store import TrajectoryStore
from gela_training.engine.learner import Learner
from gela_training.engine.run_splits import open_splits
from gela_training.runs.run import Run
from gela_training.stages.stage import StageConfig


@pytest.mark.slow
def test_long_flights_in_micro_batches_give_one_batchs_gradient_in_less_memory():
    class Circling:
        def act(self, observation, memories):
            return np.tile([-np.inf, 1, 0, 1, 0, 0, 0, 0], (len(memories), 1)), memories

    config = replace(SMALL, text_positions=300, dropout=0, feature_dropout=0, recent_steps=2)
    world, policy = drone_and_policy(AerialGela, config, collisions=False)
    flights = [
        msgspec.structs.replace(flown, instruction=np.resize(flown.instruction, 300))
        for flown in rollout(world, Circling(), range(4), Behaviour())
    ]
    assert {flown.decisions for flown in flights} == {500}

    def update(budget):
        """The gradient, and the most bytes that autograd held at once."""
        held, peak = [0], [0]

        class Kept:
            def __init__(self, tensor):
                self.tensor, held[0] = tensor.detach(), held[0] + tensor.nbytes
                peak[0] = max(peak[0], held[0])

            def __del__(self):
                held[0] -= self.tensor.nbytes

        with torch.autograd.graph.saved_tensors_hooks(Kept, lambda kept: kept.tensor):
            Learner(policy, StageConfig(clip_norm=1e9), budget).backpropagate(
                [Batch(flights, [Imitate(1.0, 1.9)])], seed=0
            )
        return {name: weight.grad for name, weight in policy.named_parameters() if weight.grad is not None}, peak[0]

    (whole, whole_bytes), (parts, part_bytes) = update(10**9), update(policy.tokens(flights[0]))
    torch.testing.assert_close(parts, whole)
    assert part_bytes == pytest.approx(whole_bytes / 4, rel=0.05)
    decide, sizes = policy._decide, []
    policy._decide = lambda *arguments: (sizes.append(arguments[2].sum()), decide(*arguments))[1]
    stretches, stretch_bytes = update(policy.tokens(flights[0]) // 10)
    torch.testing.assert_close(stretches, whole)
    assert max(sizes) == 50
    assert stretch_bytes < part_bytes / 10


def test_a_long_flights_dropout_is_the_same_when_it_is_computed_again(monkeypatch):
    world, policy = drone_and_policy(AerialGela, replace(SMALL, text_positions=300))
    flights = list(rollout(world, None, [0], Behaviour()))

    def gradient():
        Learner(policy, StageConfig(), 500).backpropagate([Batch(flights, [Imitate()])], seed=0)
        return policy.flight.places.grad

    recomputed = gradient()
    monkeypatch.setattr(
        "gela_agent.policies.drone.policy.checkpoint", lambda function, *arguments, **_: function(*arguments)
    )
    torch.testing.assert_close(recomputed, gradient())


def test_a_flight_longer_than_the_step_limit_keeps_its_stop(tmp_path):
    data = write_split(tmp_path, [episode("E", [1] * 510)])
    pool = Pool(AERIAL.options(data=data, simulator="none", teacher="goal").open(), np.arange(1))
    (flown,) = Collector(1).collect(pool.teacher_job([0], Behaviour(), collisions=False), None)
    assert flown.actions.tolist() == [1] * 510 + [0]


@pytest.mark.slow
def test_a_drone_with_other_eyes_gets_the_shared_layers_and_its_own_words(tmp_path):
    config = flight_config(imitation=1)
    first = load_policy(train(config, tmp_path / "first"))
    other = replace(config, init=str(tmp_path / "first"), eyes=Eyes("pixels", 32, 32), tokenizer="train")
    second = load_policy(train(other, tmp_path / "second", stop_after=0))
    torch.testing.assert_close(second.network.layers.state_dict(), first.network.layers.state_dict())
    assert second.interface.vocabulary != first.interface.vocabulary


def test_a_flight_is_flown_and_stored_once_for_its_three_instructions(tmp_path, monkeypatch):
    world = AERIAL.options(split="short_val_unseen", rgb_size=16, depth_size=16).open()
    job, starts, start = Job.of(world, range(6), Behaviour()), [], type(world).start
    each = sorted(flown.to_bytes() for flown in rollout(world, None, job.episodes, job.behaviour))
    monkeypatch.setattr(type(world), "start", lambda *arguments: starts.append(start(*arguments)))
    TrajectoryStore(tmp_path).add_round(Collector(2).collect(job, None))
    store = TrajectoryStore(tmp_path)
    assert (len(starts), sorted(flown.to_bytes() for flown in store)) == (2, each)
    assert store.size_bytes < 0.4 * sum(map(len, each))
    with pytest.raises(InputError, match="store_limit_gb"):
        TrajectoryStore(tmp_path, 1.5 * store.size_bytes).add_round(store)
    assert (TrajectoryStore(tmp_path).rounds, len(list(tmp_path.iterdir()))) == (1, 2)


@pytest.mark.slow
def test_flights_that_another_run_has_stored_are_not_flown_again(tmp_path, monkeypatch):
    config, flown, collect = flight_config(dagger=1), [], Collector.collect
    train(config, tmp_path / "lender")
    more = replace(config, dagger=replace(config.dagger, teacher_episodes=9))
    train(more, tmp_path / "alone")
    monkeypatch.setattr(
        Collector,
        "collect",
        lambda own, job, agent: (flown.extend(job.episodes * (agent is None)), collect(own, job, agent))[1],
    )
    borrowing = replace(more, dagger=replace(more.dagger, teacher_run=str(tmp_path / "lender")))
    train(borrowing, tmp_path / "borrower")
    alone, borrower = (list(TrajectoryStore(Run(tmp_path / name).store))[:9] for name in ("alone", "borrower"))
    assert (len(flown), sorted(each.to_bytes() for each in borrower)) == (3, sorted(each.to_bytes() for each in alone))
    with pytest.raises(InputError, match="another `teacher`"):
        train(replace(borrowing, teacher="goal"), tmp_path / "other")
    (tmp_path / "lender").rename(tmp_path / "gone")
    train(replace(borrowing, dagger=replace(borrowing.dagger, steps=2)), tmp_path / "borrower", resume=True)
    assert Run(tmp_path / "borrower").finished


def test_the_store_can_keep_pixels_to_train_an_encoder(tmp_path):
    config = replace(flight_config(dagger=2), eyes=Eyes("pixels", 16, 16))
    before = load_policy(train(config, tmp_path, stop_after=0)).frames.colour[0].weight
    assert not torch.allclose(
        load_policy(train(config, tmp_path, resume=True)).frames.colour[0].weight, before, atol=1e-4
    )
    assert TrajectoryStore(Run(tmp_path).store)[0].observations["rgb"].shape[1:] == (16, 16, 3)


@pytest.mark.matrix
@pytest.mark.parametrize("collisions", [False, True])
def test_collisions_are_switched_for_each_stage(tmp_path, collisions):
    config = flight_config(dagger=1)
    dagger = replace(config.dagger, collisions=collisions, teacher_share=0.9, episodes_per_round=20)
    train(replace(config, teacher="goal", dagger=dagger), tmp_path)
    assert any(flown.ending == Ending.COLLIDED for flown in TrajectoryStore(Run(tmp_path).store)) == collisions


@pytest.mark.matrix
@pytest.mark.parametrize("name", [name for name, recipe in PRESETS.items() if recipe().task in ("aerial", "map2seq")])
def test_every_aerial_preset_trains(tmp_path, name):
    config, small = preset(name), flight_config(dagger=1)
    if config.teacher == "streets":  # which needs routes along streets
        config = config.for_task("map2seq")
        small = replace(small, split="dev@4", validation=replace(small.validation, split="dev"))
    if config.model.text_encoder:
        require_model(config.model.text_encoder)
    dagger = replace(small.dagger, steps=min(config.dagger.steps, 1))
    config = replace(
        config,
        pretrain=replace(config.pretrain, steps=min(config.pretrain.steps, 2), validation_samples=4, batch_size=8),
    )
    config = replace(config, rl=replace(config.rl, steps=min(config.rl.steps, 1), batch_size=2))
    shrunk = {name: getattr(small, name) for name in ("envs", "split", "eyes", "max_steps", "validation", "recurrent")}
    best = train(replace(config, imitation=replace(config.imitation, steps=1), dagger=dagger, **shrunk), tmp_path)
    assert load_policy(best).interface.task == config.task


def test_stages_that_draw_from_the_store_fly_the_teacher_once_and_rl_keeps_to_a_scene(tmp_path, monkeypatch):
    jobs, collect = [], Collector.collect

    def noted(collector, job, agent):
        if job.world.split == "short_val_unseen" and job.behaviour.keep_observations:
            jobs.append((agent is None, {episode // 45 for episode in job.episodes}))  # a scene has 45
        return collect(collector, job, agent)

    monkeypatch.setattr(Collector, "collect", noted)
    config = flight_config(rl=4)
    pretrain = replace(preset("aerial-gela").pretrain, steps=3, batch_size=8, validation_samples=2)
    rl, validation = (
        replace(config.rl, from_store=True, steps_per_scene=2),
        replace(config.validation, split="short_val_seen"),
    )
    train(replace(config, pretrain=pretrain, rl=rl, validation=validation, max_steps=25), tmp_path)
    assert [taught for taught, _ in jobs] == [True] + [False] * 4
    assert jobs[1][1] == jobs[2][1] != jobs[3][1] == jobs[4][1]
    assert {len(scenes) for _, scenes in jobs[1:]} == {1}


def test_words_that_do_not_match_are_warned_of_or_refused(tmp_path, caplog):
    config = flight_config(imitation=1)
    open_splits(replace(config, validation=replace(config.validation, split="varied_short_val_seen")), None)
    assert "varied_short_val_seen has words that short_val_unseen never uses" in caplog.text
    grounding = replace(preset("cities-grounded").pretrain, steps=1)
    with pytest.raises(InputError, match="Leave out the wrapper that rewords it"):
        train(replace(config, pretrain=grounding).with_settings(wrappers=("prefaced",)), tmp_path)


def test_a_policy_is_refused_in_the_other_world(tmp_path):
    with pytest.raises(InputError, match="made for the task r2r"):
        evaluate(train(run_config(imitation=1), tmp_path / "a"), "aerial")
    with pytest.raises(InputError, match="aerial task only"):
        train(run_config(imitation=1, policy="cma"), tmp_path / "b")


def test_eval_writes_the_originals_records_which_score_the_same(gela, tmp_path):
    where, path = ["--task", "aerial", "--split", "short_val_unseen@30", "--json"], tmp_path / "flights.json"
    scores = json.loads(gela("eval", "action-sampling", *where, "--depth-size", 16, "--rgb-size", 16, "--out", path)[1])
    assert json.loads(gela("score", path, *where)[1]) == pytest.approx(scores)
    records = json.loads(path.read_text())
    assert np.mean([record["distance_to_goal"] for record in records.values()]) == pytest.approx(scores["ne"])
    assert {record["ending"] for record in records.values()} >= {"stopped", "collided"}
    assert all(record["trajectory"][0][3:5] == [0, 0] for record in records.values())
    code, _, errors = gela("eval", "stop", *where, "--features", "x.hdf5")
    assert (code, "--features is for another task" in errors) == (2, True)
    assert json.loads(
        gela("eval", "stop", "--task", "aerial", "--split", "test", "--simulator", "none", "--json")[1]
    ) == {"episodes": 120}
