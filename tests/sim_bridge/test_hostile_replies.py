"""Both clients, against servers whose answers are damaged. They raise their own errors, and nothing else."""

import os
import random
import socket
import threading

import msgpack
import msgspec
import numpy as np
import zmq
from tests.city import city_methods
from tests.damage import damaged

from gela_sim_bridge import InputError, PolicyFault, SimulatorFault
from gela_sim_bridge.airsim import frames, wire
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.policy import PolicyClient, protocol

ROUNDS = 10 * int(os.environ.get("GELA_FUZZ", 60))


class Liar:
    """A socket to a simulator that damages some of its answers, and hangs up if asked for more."""

    def __init__(self, methods, rng):
        self._methods, self._rng, self._unread = methods, rng, b""

    def sendall(self, request):
        _, call_id, method, arguments = msgpack.unpackb(request)
        result = self._methods[method](*arguments)
        self._unread = wire.pack([wire.RESPONSE, call_id, None, True if hasattr(result, "done") else result])
        if self._rng.random() < 0.15:
            self._unread = damaged(msgpack.unpackb(self._unread), self._rng)

    def recv_into(self, room, _):
        piece, self._unread = self._unread[:700], self._unread[700:]
        room[: len(piece)] = piece
        return len(piece)

    settimeout = setsockopt = close = lambda *_: None


def test_the_airsim_client(monkeypatch):
    rng, faults = random.Random(0), set()
    dialects = [city_methods(201, name, 8, 8, "Multirotor") for name in ("airsim", "colosseum", "cosys")]
    monkeypatch.setattr(socket, "create_connection", lambda *_: Liar(rng.choice(dialects), rng))
    for _ in range(ROUNDS):
        requests = frames.frame_requests("front_0", depth_vis=rng.random() < 0.5)
        try:
            client = AirSimClient("127.0.0.1", 1)
            frames.read_frame(client.images("", requests), requests, client.sends_rgb, client.pose(""))
            client.last_contact("")
            client.rotor_state("")
        except (SimulatorFault, InputError, frames.BadFrame) as error:
            faults.add(str(error))
    assert len(faults) > 30


def test_the_policy_client():
    rng, faults, answer = random.Random(0), set(), np.zeros((1, 2), np.float32)
    layouts = protocol.layouts({"instruction": np.ones(3, np.int32), "action_mask": np.ones(2, np.int8)})
    description = protocol.Description("r2r", 2, layouts, None, "hamt", 9, 0, protocol.ServerLimits())

    def serve():
        while not over.is_set():
            request = peer.poll(20) and msgpack.unpackb((parts := peer.recv_multipart())[1])
            if request and not request.get("ended"):  # a farewell gets no reply
                same = {"version": 1, "id": request["id"]}
                logits = protocol.Logits(protocol.layouts({"logits": answer}), [0], protocol.Timings(0, 0, 1), **same)
                reply = protocol.Welcome(description, **same) if request["type"] == "hello" else logits
                data = msgspec.msgpack.encode(reply)
                peer.send_multipart(
                    [parts[0], damaged(msgpack.unpackb(data), rng) if rng.random() < 0.5 else data, answer]
                )

    with zmq.Context() as context, context.socket(zmq.ROUTER) as peer:
        peer.linger = 0  # else the context may wait for ever to send a reply to a client that has gone
        address, over = f"tcp://127.0.0.1:{peer.bind_to_random_port('tcp://127.0.0.1')}", threading.Event()
        (thread := threading.Thread(target=serve)).start()
        try:
            for _ in range(ROUNDS):
                try:
                    with PolicyClient(address, deadline_s=0.1) as client:
                        assert client.act(protocol.blank_observation(layouts), [None])[0].shape[0] == 1
                except (PolicyFault, InputError) as error:
                    faults.add(str(error))
        finally:
            over.set()
            thread.join(30)
    assert len(faults) > 30
