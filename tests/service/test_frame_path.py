"""From the simulator to the policy, through a frozen encoder."""

import json
import os
import shutil
import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from tests.processes import named, others, wait_for
from tests.tiny import flight_config, small_resnets

from gela_agent import Eyes, Interface, RecurrentConfig
from gela_agent.devices import using_threads
from gela_agent.encoders import frame_encoder
from gela_agent.encoders.frame_encoder import encoded_by, with_frame_encoder
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.policies.recurrent import Seq2Seq
from gela_core import InputError
from gela_envs import Behaviour, WorldWrapper, rollout
from gela_envs.aerial.task import AERIAL
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_training import train
from gela_training.data.collector import Collector, Job
from gela_training.data.store import TrajectoryStore
from gela_training.distributed import local_ray
from gela_training.distributed.actors import collectors
from gela_training.distributed.frame_servers import (
    FrameClient,
    FrameServer,
    FrameServers,
    open_connection,
    serve_connection,
)
from gela_training.distributed.placement import ActorPlace, divide_by_length, place_actors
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


def brittle(eyes, device):
    def encode(rgb, depth):
        if (rgb == 13).any():
            raise InputError("out of memory")
        return rgb[:, :1] + 1, depth * 2

    return encode


@pytest.mark.slow
@pytest.mark.isolated
def test_only_a_connections_first_frames_go_through_ray_and_an_error_still_reaches_the_caller(monkeypatch):
    rng, through_ray, calls = np.random.default_rng(0), FrameClient._through_ray, []
    monkeypatch.setattr(FrameClient, "_through_ray", lambda *given: calls.append(1) or through_ray(*given))
    with local_ray.connected([f"{__name__}:"]), closing(FrameServers(1, brittle)) as servers:
        import ray

        client = servers.at(place_actors(ray.nodes(), 1, True)[0])

        def check(count):
            rgb, depth = rng.integers(13, size=(count, 224, 224, 3), dtype=np.uint8), rng.random((count, 256, 256, 1))
            np.testing.assert_equal(client(EYES, "cpu", rgb, depth), (rgb[:, :1] + 1, depth * 2))

        for count in (1, 5, 2):
            check(count)
        assert len(calls) == 1
        with pytest.raises(InputError, match="out of memory"):
            client(EYES, "cpu", np.full((1, 4, 4, 3), 13), np.zeros((1, 4, 4, 1)))
        for count in (3, 1):
            check(count)
        assert len(calls) == 3


def reporting(eyes, device):
    """Its features are the device that it was opened on, and the GPUs that its process sees."""
    said = f"{device} of {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    return lambda rgb, depth: (np.frombuffer(said.encode(), np.uint8)[None], depth)


@pytest.mark.parametrize(
    ("gpus", "device", "opened"),
    [(4, "cuda:2", "cuda:2"), (4, "cuda", "cuda:0"), (4, "cpu", "cpu"), (2, "cuda:2", "cuda:0"), (0, "auto", "cpu")],
)
def test_a_nodes_encoder_opens_the_runs_device(monkeypatch, gpus, device, opened):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with using_threads(1):  # it puts back the number, which a server sets
        encode = FrameServer(reporting)._open(EYES, device)
    assert encode(np.zeros(1), np.zeros(1))[0].tobytes().decode().startswith(f"{opened} of")


@pytest.mark.slow
@pytest.mark.isolated
def test_a_node_has_one_encoder_which_sees_the_gpus_that_its_run_was_given(monkeypatch):
    with local_ray.connected([f"{__name__}:"]), closing(FrameServers(4, reporting)) as servers:
        import ray

        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")  # as Ray does for a sweep's run
        clients = [servers.at(ActorPlace(ray.nodes()[0]["NodeID"], rank, gpus=4)) for rank in range(4)]
        said = {client(EYES, "cpu", np.zeros(1), np.zeros(1))[0].tobytes() for client in clients}
        assert (said, len(named("ray::FrameServer"))) == ({b"cpu of 3"}, 1)


def test_a_connection_leaves_no_file_and_gives_up_on_a_silent_encoder():
    released = threading.Event()

    def invite(path):
        assert Path(path).parent.stat().st_mode & 0o077 == 0
        serve_connection(path, lambda *frames: (released.wait(20), frames)[1], 20)
        return Path(path)

    connection, path = open_connection(invite, 0.05)
    assert not path.parent.exists()
    with pytest.raises(TimeoutError):
        connection.ask(np.zeros(3), np.zeros(3))
    released.set()


@pytest.mark.parametrize("actors", [1, 3, 8, 500])
def test_actors_that_take_turns_get_equal_work_in_few_scenes_and_flights_of_like_length(actors):
    world = encoded_by(with_frame_encoder(AERIAL.options(split="val_unseen"), EYES), sums).open()
    job = Job.of(world, np.random.default_rng(actors).permutation(len(world.episode_ids))[:400], Behaviour())
    divided, steps = list(divide_by_length(job, actors, 2)), world.teacher_steps
    assert sorted(route for _, routes in divided for route in routes) == sorted(job.routes)
    visits = 0
    for actor in range(actors):
        flown = [route[0] for owner, routes in divided if owner == actor for route in routes]
        assert abs(steps[flown].sum() - sum(steps[route[0]] for route in job.routes) / actors) <= steps.max()
        for _, in_scene in groupby(flown, key=world.episode_scenes.item):
            visits += 1
            assert (np.diff(steps[list(in_scene)]) <= 0).all()
    assert visits < actors + len(set(world.episode_scenes))
    begun = dict.fromkeys(range(actors), 0)
    for actor, routes in divided:
        assert begun[actor] == min(begun[owner] for owner, later in divided[divided.index((actor, routes)) :])
        begun[actor] += sum(steps[route[0]] for route in routes)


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
