"""From the simulator to the policy, through a frozen encoder."""

import json
import shutil
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from tests.processes import named, others, wait_for
from tests.tiny import flight_config, small_resnets

from gela_agent import Eyes, Interface, RecurrentConfig
from gela_agent.aerial.gela import AerialGela
from gela_agent.aerial.recurrent import Seq2Seq
from gela_agent.encoders import frame_encoder
from gela_agent.encoders.frame_encoder import encoded_by, with_frame_encoder
from gela_core import InputError
from gela_envs import Behaviour, WorldWrapper, rollout
from gela_envs.aerial.task import AERIAL
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_training import train
from gela_training.data.collector import Collector, Job
from gela_training.data.store import TrajectoryStore
from gela_training.distributed.actors import collectors
from gela_training.runs.run import Run

SHORT = AERIAL.options(split="short_val_unseen", max_steps=6)
EYES = Eyes("resnet", 16, 16)


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    return small_resnets(tmp_path_factory.mktemp("resnet"))


def sums(eyes, device, rgb, depth):
    return rgb.reshape(len(rgb), 16, -1).mean(axis=2, keepdims=True), depth.reshape(len(rgb), 16, -1)


class Remembering:
    """Its logits depend on all that an episode has seen."""

    def act(self, observation, memories):
        totals = observation["colour_features"][:, :8, 0] + np.array(
            [np.zeros(8) if m is None else m for m in memories]
        )
        return np.sin(totals), list(totals)


def by_id(trajectories):
    return {each.episode_id: each.to_bytes() for each in trajectories}


@pytest.mark.parametrize("agent", [None, Remembering()], ids=["teacher", "policy"])
@pytest.mark.parametrize("agents", [2, 5])
def test_taking_turns_changes_no_trajectory(agent, agents):
    threads = set()

    def encode(*arguments):
        threads.add(threading.current_thread())
        return sums(*arguments)

    world = encoded_by(with_frame_encoder(SHORT, EYES), encode).open(agents)
    together = by_id(rollout(WorldWrapper(world), agent, range(11), Behaviour(0.5)))  # a wrapper hides the turns
    assert threads == {threading.current_thread()}
    assert by_id(rollout(world, agent, range(11), Behaviour(0.5))) == together
    assert len(threads) > 1
    assert not any(each.is_alive() for each in threads - {threading.current_thread()})


def test_one_drone_moves_while_the_other_ones_frame_is_encoded_and_acted_on():
    both, acting = threading.Barrier(2, timeout=20), set()

    class Moving(WorldWrapper):
        def step(self, slots, actions):
            if 0 in slots:
                both.wait()
            return super().step(slots, actions)

    class Watched(Remembering):
        def act(self, observation, memories):
            acting.add(threading.current_thread())
            return super().act(observation, memories)

    def encode(eyes, device, rgb, depth):
        if len(rgb) > 1:  # the second group's
            both.wait()
        return sums(eyes, device, rgb, depth)

    world = encoded_by(with_frame_encoder(replace(SHORT, wrappers=(Moving,), max_steps=1), EYES), encode).open(3)
    assert len(list(rollout(world, Watched(), range(3), Behaviour(1.0)))) == 3
    assert threading.current_thread() not in acting


def test_an_encoders_error_reaches_the_caller():
    def encode(eyes, device, rgb, depth):
        if rgb.any():
            raise InputError("out of memory")
        return sums(eyes, device, rgb, depth)

    with pytest.raises(InputError, match="out of memory"):
        list(rollout(encoded_by(with_frame_encoder(SHORT, EYES), encode).open(2), None, range(2), Behaviour()))


@pytest.mark.slow
@pytest.mark.isolated
def test_actors_share_their_nodes_encoder_and_outlive_its_death(eyes):
    world = with_frame_encoder(SHORT, eyes).open(3)
    policy = Seq2Seq(Interface.of(world), RecurrentConfig(16))
    job = Job.of(world, range(24), Behaviour(1.0))
    expected = {each.episode_id: each for each in rollout(world, policy, job.episodes, job.behaviour)}
    with collectors(3, 2, world.options) as pool:
        for _ in range(2):
            flown = {each.episode_id: each.observations for each in pool.collect(job, policy)}
            assert flown.keys() == expected.keys()
            for name, seen in flown.items():
                exact = expected[name].observations["colour_features"]
                np.testing.assert_allclose(seen["colour_features"], exact, rtol=0.01, atol=0.01)
            (server,) = named("ray::FrameServer")
            loaded = [each for each in named("ray::") if any("onnxruntime" in m.path for m in each.memory_maps())]
            assert loaded == [server]
            server.kill()
    wait_for(lambda: not others(), 60)


@pytest.mark.slow
def test_a_later_run_takes_the_teachers_flights_only_while_they_would_be_the_same(tmp_path, monkeypatch, eyes):
    config, flown, collect = replace(flight_config(dagger=1), eyes=eyes, max_steps=4), [], Collector.collect
    config = replace(config, dagger=replace(config.dagger, teacher_episodes=6))

    def counting(own, job, agent):
        flown.extend(job.episodes * (agent is None))
        return collect(own, job, agent)

    def run(name, **changes):
        """How many of the teacher's episodes it flies, and its round 0."""
        flown.clear()
        train(replace(config, **changes), tmp_path / name)
        return len(flown), [each.to_bytes() for each in TrajectoryStore(Run(tmp_path / name).store).round(0)]

    monkeypatch.setattr(Collector, "collect", counting)
    count, first = run("first")
    assert (count, run("second")) == (6, (0, first))
    other = {"max_tokens": 9, "teacher": "goal", "dagger": replace(config.dagger, teacher_episodes=8)}
    count, reworded = run("other words", **other)
    assert count == 2
    for changes in (
        {"max_steps": 3},
        {"wrappers": ("blank-pixels",)},
        {"dagger": replace(config.dagger, collisions=True)},
    ):
        assert run(str(*changes), **changes)[0] == 6
    for name in ("first", "second", "other words"):
        shutil.rmtree(tmp_path / name)
    shutil.copytree(tmp_path / "max_steps", tmp_path / "first")  # another run, where one of them was
    count, anew = run("anew", **other)
    assert (count, sorted(anew)) == (8, sorted(reworded))


@pytest.mark.slow
def test_the_doctor_names_the_slowest_part(gela, monkeypatch):
    def slowed(owner, name):
        quick = getattr(owner, name)
        return owner, name, lambda *arguments, **named: (time.sleep(0.3), quick(*arguments, **named))[1]

    parts = {
        "rendering": (EmbeddedCities, "capture"),
        "encoding": (frame_encoder, "_encode_here"),
        "acting": (AerialGela, "step"),
    }
    for part, place in parts.items():
        with monkeypatch.context() as patch:
            patch.setattr(*slowed(*place))
            code, printed, _ = gela(
                "doctor", "--task", "aerial", "--preset", "cities-demo", "--only", "frames", "--minutes", 0, "--json"
            )
        assert (code, json.loads(printed)["slowest"]) == (0, part)
