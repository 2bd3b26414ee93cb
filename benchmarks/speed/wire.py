"""One colour and depth pair over AirSim's protocol: our client, and the official one on each of its transports."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import msgpack
import psutil
from benchmarks.speed.harness import Settings, Side, interleaved, next_line, print_ratio

import gela_core
import gela_sim_bridge
from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_sim_bridge.city_server.service import CityService

# Each client's interpreter, how many pairs it fetches in a round, and how many times faster ours should be.
_CLIENTS = {
    "ours": (sys.executable, 500, None),
    "msgpack-rpc-python": (".venv-airsim/bin/python", 5, 100),
    "rpc-msgpack": (".venv-airsim-new/bin/python", 150, 3),
}
# Both kinds go through our `Client` protocol, which ends in numpy arrays.
_FETCH = """
import sys
from gela_sim_bridge.airsim.images import ImageRequest
if sys.argv[1] == "ours":
    from gela_sim_bridge.airsim.client import AirSimClient as Client
else:
    from gela_sim_bridge.airsim.official import OfficialClient as Client
client, pair = Client("127.0.0.1", int(sys.argv[2])), [ImageRequest("front_0", 0), ImageRequest("front_0", 2, True)]
for line in sys.stdin:
    for _ in range(int(line)):
        colour, depth = client.images("Drone_1", pair)
    assert (colour.data.size, depth.data.size) == (224 * 224 * 3, 256 * 256)
    print(line, end="", flush=True)
"""


def clients(settings: Settings) -> None:
    if missing := [python for python, *_ in _CLIENTS.values() if not Path(python).exists()]:
        sys.exit(f"{missing[0]} does not exist. `make bench` makes it.")
    with ExitStack() as held:
        sides = {name: _client(name, held) for name in _CLIENTS}
        timings = interleaved(sides, settings.rounds or 5)
    for name, (*_, target) in list(_CLIENTS.items())[1:]:
        print_ratio(
            f"AirSim client; against the official one on `{name}`", timings["ours"], timings[name], "pairs", target
        )


def _client(name: str, held: ExitStack) -> Side:
    python, pairs, _ = _CLIENTS[name]
    listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
    multiprocessing.get_context("fork").Process(target=_serve, args=[listener], daemon=True).start()
    peer = subprocess.Popen(
        [python, "-c", _FETCH, name, str(listener.getsockname()[1])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={
            "PYTHONPATH": os.pathsep.join(str(Path(each.__file__).parents[1]) for each in (gela_core, gela_sim_bridge))
        },
    )
    held.enter_context(peer)
    held.callback(peer.kill)  # a later server's fork holds its input open

    def work() -> float:
        print(pairs, file=peer.stdin, flush=True)
        return int(next_line(peer))

    return Side(work, lambda: [psutil.Process(peer.pid)])


def _serve(listener: socket.socket) -> None:
    """Each method's first result is encoded once, and then only sent."""
    methods, results = CityService(201, json.dumps(benchmark_settings(0, 2, 224, 256))).methods(), {}
    connection, requests = listener.accept()[0], msgpack.Unpacker()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while data := connection.recv(1 << 16):
        requests.feed(data)
        for _, call_id, method, arguments in requests:
            if method not in results:
                results[method] = wire.pack(methods[method](*arguments))
            connection.sendall(wire.pack([wire.RESPONSE, call_id, None, None])[:-1], socket.MSG_MORE)
            connection.sendall(results[method])
