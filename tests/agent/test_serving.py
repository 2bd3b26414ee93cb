"""The policy server and its client, over real sockets."""

import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
from tests.processes import wait_for
from tests.tiny import DUET, HAMT, SMALL, world_and_policy

from gela_agent.serving.offer import Offer
from gela_agent.serving.server import PolicyServer
from gela_envs import Behaviour, rollout
from gela_envs.served import served_settings
from gela_sim_bridge import InputError, PolicyFault
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import ServerLimits
from gela_training import evaluate


@contextmanager
def serving(policy, address="tcp://127.0.0.1:0", **settings):
    with PolicyServer(Offer(policy), address, **settings) as server:
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            thread.join(30)


def first_observation(world, agents=1):
    slots = np.arange(agents)
    world.start(slots, slots, slots.astype(np.uint64))
    return world.observe(slots)


def routes(world, agent, episodes):
    return {each.episode_id: each.route for each in rollout(world, agent, episodes, Behaviour(greedy=True))}


@pytest.fixture
def walker():
    return world_and_policy(HAMT)


@pytest.mark.matrix
@pytest.mark.parametrize("observation", ["features", "indices"])
def test_a_served_policy_scores_as_in_process(observation):
    _, policy = world_and_policy(SMALL)
    expected = evaluate(policy, "r2r", "val_seen", max_steps=4).metrics
    policy.features = policy.features if observation == "indices" else None
    with serving(policy) as server:
        assert evaluate(server.address, "r2r", "val_seen", max_steps=4).metrics == pytest.approx(expected)


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_a_served_map_policy_walks_as_in_process(task):
    _, policy = world_and_policy(DUET, task=task, kind="map", max_steps=6)
    expected = evaluate(policy, task, "val_seen@24", max_steps=6).trajectories
    assert max(each.decisions for each in expected) == 7  # a return at the limit
    with serving(policy) as server:
        served = evaluate(server.address, task, "val_seen@24").trajectories
    assert [(each.route, each.answer) for each in served] == [(each.route, each.answer) for each in expected]


def test_a_gymnasium_loop_needs_only_the_description(walker):
    world, policy = walker
    with serving(policy) as server, PolicyClient(server.address) as client:
        env = gym.make("gela_envs:R2R-v0", split="val_unseen", **served_settings(client.description, "r2r"))
        (observation, info), episode, visited = (
            env.reset(options={"episode_id": world.episode_ids[3]}),
            client.episode(),
            [],
        )
        while "metrics" not in info:
            visited.append(info["viewpoint"])
            observation, *_, info = env.step(episode.act(observation))
        assert client.timings.policy_ms > 0
    assert visited == [row[0] for row in routes(world, policy, [3])[world.episode_ids[3]]][: len(visited)]


@pytest.mark.slow
def test_clients_share_batches_and_keep_their_own_episodes(walker):
    world, policy = walker
    sizes, act = [], policy.act
    expected = routes(world, policy, range(48))
    policy.act = lambda observation, memories: (sizes.append(len(memories)), act(observation, memories))[1]

    def walk(first):
        with PolicyClient(server.address) as client:
            return routes(world.options.open(), client, range(first, first + 8))

    with serving(policy) as server, ThreadPoolExecutor(6) as pool:
        assert {name: route for part in pool.map(walk, range(0, 48, 8)) for name, route in part.items()} == expected
        wait_for(lambda: not len(server.episodes), 30)
    assert max(sizes) > 1


@pytest.mark.slow
def test_a_request_that_is_sent_again_after_a_time_out_steps_once(walker):
    world, policy = walker
    observation, calls, act, late = first_observation(world), [], policy.act, threading.Event()
    second = act(observation, act(observation, [None])[1])[0]

    def slow_at_first(observation, memories):
        calls.append(1)
        late.wait(1.5)
        late.set()
        return act(observation, memories)

    policy.act = slow_at_first
    with serving(policy) as server, PolicyClient(server.address, deadline_s=3) as client:
        np.testing.assert_array_equal(client.act(observation, client.act(observation, [None])[1])[0], second)
    assert len(calls) == 2


def test_a_step_out_of_order_is_refused_and_changes_nothing(walker):
    observation = first_observation(walker[0])
    with serving(walker[1]) as server, PolicyClient(server.address) as client:
        ((ticket, step),) = client.act(observation, [None])[1]
        with pytest.raises(InputError, match="Step 5 is out of order: the episode's next is 1"):
            client.act(observation, [(ticket, 5)])
        assert client.act(observation, [(ticket, step)])[1] == [(ticket, 2)]


@pytest.mark.slow
def test_episodes_are_limited_end_with_their_memories_and_expire(walker):
    two = first_observation(walker[0], 2)
    with (
        serving(walker[1], limits=ServerLimits(episodes=3, expiry_s=1)) as server,
        PolicyClient(server.address) as client,
    ):
        memories = client.act(two, [None, None])[1]
        with pytest.raises(PolicyFault, match="room for 3 live episodes"):
            client.act(two, [None, None])
        del memories
        gc.collect()
        memories = client.act(two, [None, None])[1]
        wait_for(lambda: not len(server.episodes), 30)
        with pytest.raises(PolicyFault, match="expired"):
            client.act(two, memories)


def test_new_weights_serve_new_episodes_only(walker):
    policy, two = walker[1], first_observation(walker[0], 2)
    newer = world_and_policy(HAMT)[1]
    for weight in newer.parameters():
        weight.data *= 1.5
    with serving(policy) as server, PolicyClient(server.address) as client:
        begun = client.act(two, [None, None])[1][0]
        server.offer = Offer(newer, weights_version=7)
        logits, _ = client.act(two, [begun, None])
        assert client.weights_versions == [0, 7]
    np.testing.assert_allclose(logits[0], policy.act(two, policy.act(two, [None, None])[1])[0][0], atol=1e-4)
    np.testing.assert_allclose(logits[1], newer.act(two, [None, None])[0][1], atol=1e-4)


@pytest.mark.slow
def test_the_client_outlives_a_restart_and_its_waits_end(walker):
    observation = first_observation(walker[0])
    with serving(walker[1]) as server:
        client = PolicyClient(server.address, deadline_s=1)
        memories = client.act(observation, [None])[1]
    with pytest.raises(PolicyFault, match=r"No answer from .* within 1 s"):
        client.act(observation, memories)
    with serving(walker[1], server.address), client:
        with pytest.raises(PolicyFault, match="restarted"):
            client.act(observation, memories)
        assert np.isfinite(client.act(observation, [None])[0][0, 0])


def test_only_the_right_key_is_heard(walker, gela, tmp_path):
    assert [gela("keys", tmp_path / name)[0] for name in ("a", "b", "a")] == [0, 0, 2]
    assert (tmp_path / "a" / "client.key").stat().st_mode & 0o777 == 0o600
    right, other = (Keys.read(tmp_path / name, "client") for name in "ab")
    with serving(walker[1], keys=Keys.read(tmp_path / "a", "server")) as server:
        for wrong in (None, other, Keys(1, "client", other.secret, right.peer)):
            with pytest.raises(PolicyFault, match="keys"):
                PolicyClient(server.address, wrong, deadline_s=0.5)
        with PolicyClient(server.address, tmp_path / "a" / "client.key") as client:
            assert client.description.task == "r2r"


def test_bad_addresses_are_refused_before_anything_listens(walker):
    offer = Offer(walker[1])
    for address in ("tcp://0.0.0.0:5555", "tcp://*:5555", "tcp://[::]:5555"):
        with pytest.raises(InputError, match="needs keys"):
            PolicyServer(offer, address)
    with pytest.raises(InputError, match="Bad address"):
        PolicyServer(offer, "ipc:///tmp/policy")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen"):
        PolicyServer(offer, f"tcp://127.0.0.1:{taken.getsockname()[1]}")


def test_a_request_that_breaks_the_policy_fails_alone(walker):
    (world, policy), act = walker, walker[1].act
    good = first_observation(world)
    bad = good | {"previous_action": good["previous_action"] + 9}

    def fragile(observation, memories):
        assert 9 not in observation["previous_action"], "a secret"
        return act(observation, memories)

    policy.act = fragile
    with serving(policy) as server, PolicyClient(server.address) as client:
        with pytest.raises(PolicyFault, match="no answer") as refusal:
            client.act(bad, [None])
        assert "secret" not in str(refusal.value)
        np.testing.assert_array_equal(client.act(good, [None])[0], act(good, [None])[0])
