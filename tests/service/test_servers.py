"""`gela serve` and `gela sim` under bad messages and long use."""

import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import msgspec
import numpy as np
import pytest
import zmq
from tests.damage import damaged
from tests.processes import SOAK, megabytes, server, wait_for
from tests.tiny import SMALL, world_and_policy

from gela_agent import save_policy
from gela_envs import Behaviour, rollout
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.policy import protocol
from gela_sim_bridge.policy.client import PolicyClient
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions

pytestmark = pytest.mark.slow

MESSAGES = 10_000 if SOAK else 1000
FLAT_MB = 25
encode = msgspec.msgpack.encode


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    world, policy = world_and_policy(SMALL, observation="features", max_steps=6)
    save_policy(policy, path := tmp_path_factory.mktemp("served") / "policy.safetensors", {"step": 1})
    with server("serve", path, "--bind", "tcp://127.0.0.1:0", "--max-message-mb", "2", "--follow") as (
        process,
        address,
    ):
        yield process, address, world, policy, path


def walked(world, agent, episodes):
    return {each.episode_id: each.route for each in rollout(world, agent, episodes, Behaviour(greedy=True))}


@contextmanager
def meanwhile(good_work):
    """An honest client works throughout the block, and must never fail."""
    over = threading.Event()

    def repeat():
        while good_work() is None and not over.wait(0.05):
            pass

    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        outcome.result()


def require_flat(process, send, what):
    rng, sizes = random.Random(0), []
    for _ in range(5):
        for _ in range(MESSAGES // 5):
            send(rng)
        sizes.append(megabytes(process))
    print(f"{MESSAGES:,} bad messages to {what}; MB after each fifth: {np.round(sizes)}")
    assert sizes[-1] < sizes[0] + FLAT_MB


@pytest.mark.soak
def test_bad_messages_to_the_policy_server_get_short_errors_or_silence(served):
    process, address, world, policy, _ = served
    expected, errors = walked(world, policy, range(4)), set()

    def honest():
        assert walked(world, client, range(4)) == expected

    def send(rng):
        request = protocol.Act([rng.randbytes(8)], [rng.randint(1, 9)], protocol.layouts(blank), version=1, id=1)
        message, frames = msgspec.msgpack.decode(encode(request)), [array.tobytes() for array in blank.values()]
        kind, at = rng.random(), rng.randrange(len(frames))
        if kind < 0.1:
            frames[at] = rng.choice([b"", b"\xff" * len(frames[at]), frames[at] * 2])
        elif kind < 0.12:
            frames[at] = bytes(rng.choice([2 << 20, 8 << 20]))
        with zmq.Context.instance().socket(zmq.DEALER) as peer:
            peer.linger = 0
            peer.connect(address)
            peer.send_multipart([encode(message) if kind < 0.2 else damaged(message, rng), *frames])
            peer.send(encode(protocol.Hello(version=1, id=99)))  # its answer shows that the first was dealt with
            while peer.poll(300) and (reply := msgspec.msgpack.decode(peer.recv_multipart()[0]))["id"] != 99:
                errors.add(reply.get("error", ""))

    with PolicyClient(address) as client, meanwhile(honest):
        blank = protocol.blank_observation(client.description.observation)
        require_flat(process, send, "gela serve")
    assert len(errors) > 20
    assert all(len(error) <= 200 and "Traceback" not in error for error in errors)


@pytest.mark.soak
def test_bad_messages_to_the_simulator_get_short_errors_or_silence():
    pose = {"position": {"x_val": 0, "y_val": 0, "z_val": -9}, "orientation": dict.fromkeys("wxyz", 0.5)}
    pose["orientation"] = {f"{name}_val": value for name, value in pose["orientation"].items()}
    image = {"camera_name": "front_0", "image_type": 0, "pixels_as_float": False, "compress": True}
    calls = {
        "simSetVehiclePose": [pose, True, "Drone_2"],
        "simGetImages": [[image], "Drone_2", False],
        "simGetCameraInfo": ["front_0", "Drone_2", False],
        "enableApiControl": [True, "Drone_2"],
        "armDisarm": [True, "Drone_2"],
        "moveToPosition": [0, 0, -20, 50, 1, 0, {"is_rate": False, "yaw_or_rate": 0}, -1, 1, "Drone_2"],
        "moveByVelocity": [1, 0, -1, 0.1, 0, {"is_rate": True, "yaw_or_rate": 5}, "Drone_2"],
        "simSetCameraPose": ["front_0", pose, "Drone_2", False],
        "rotateToYaw": [90, 1, 5, "Drone_2"],
    }
    errors = set()

    def honest():
        np.testing.assert_array_equal(link.capture(0, 201, Pose(5, 5, -40, 1)).rgb, expected)

    def send(rng):
        method = rng.choice(list(calls))
        oversized = b"\x94\x00\x01\xa4ping\xc6\x00\x40\x00\x00" + bytes(2 << 20)
        data = oversized if rng.random() < 0.02 else damaged([0, 1, method, calls[method]], rng)
        with socket.create_connection(("127.0.0.1", port), 30) as peer, suppress(ConnectionError):
            peer.sendall(data)
            with suppress(OSError):
                peer.shutdown(socket.SHUT_WR)
            if reply := peer.makefile("rb").read():
                errors.add(msgspec.msgpack.decode(reply)[2] or "")

    flags = ["--scene", "201", "--port", "0", "--rgb-size", "32", "--depth-size", "32", "--mode", "Multirotor"]
    with server("sim", *flags) as (process, address):
        port = int(address.rpartition(":")[2])
        link = Link("127.0.0.1", port, SimulatorOptions(32, 32))
        expected = link.capture(0, 201, Pose(5, 5, -40, 1)).rgb
        with closing(link.client), meanwhile(honest):
            require_flat(process, send, "gela sim")
    assert len(errors) > 20
    assert all(len(error) <= 300 and "Traceback" not in error for error in errors)


@pytest.mark.soak
def test_sixteen_clients_never_fail_and_memory_stays_flat(served):
    process, address, world, policy, _ = served
    expected, over, sizes = walked(world, policy, range(64)), threading.Event(), []

    def walk(number):
        own, steps = world.options.open(), 0
        with PolicyClient(address) as client:
            while not over.is_set():
                for each in rollout(own, client, range(number, 64, 16), Behaviour(greedy=True)):
                    assert each.route == expected[each.episode_id]
                    steps += each.decisions
        return steps

    with ThreadPoolExecutor(16) as pool:
        steps = pool.map(walk, range(16))
        for _ in range(5):
            time.sleep(240 if SOAK else 1.5)
            sizes.append(megabytes(process))
        over.set()
        print(f"{sum(steps):,} requests from 16 clients; MB after each fifth of the time: {np.round(sizes)}")
    assert sizes[-1] < sizes[0] + FLAT_MB


def test_a_following_server_takes_new_weights(served):
    _, address, _, policy, path = served

    def version():
        with PolicyClient(address) as client:
            return client.description.weights_version

    assert version() == 1
    save_policy(policy, path, {"step": 40})
    assert wait_for(lambda: version() - 1, 60) == 39
