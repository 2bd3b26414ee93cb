"""The frozen frame encoder, shared by all the actors of a node.

It runs on their node, and frames reach it through a Unix socket. Through Ray a frame would cost 6 ms of processor time,
a third of it in the one raylet that a node's actors share.
"""

import socket
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import Any

import numpy as np
import torch

from gela_agent import Eyes
from gela_agent.encoders.runtimes import Batching, ColourAndDepth, Encoder
from gela_core import InputError
from gela_envs.contracts.trajectory import arrays_from_bytes, arrays_to_bytes
from gela_training.distributed import local_ray
from gela_training.distributed.placement import ActorPlace, cores_here

_DEADLINE_S = 3600  # the first frames on a machine wait for the model's download
_LENGTH_BYTES = 8
_BUFFER_BYTES = 2**20  # so that a frame goes in one piece; the system may allow less

Opener = Callable[[Eyes, str], Encoder]  # it is given the device


class FrameServers:
    """A server for each node, started when an actor first needs it. Ray replaces one that dies, and resends frames."""

    def __init__(self, actors: int, opener: Opener = Eyes.encoder_on) -> None:
        self._settings: dict[str, Any] = {"max_concurrency": 2 * actors, "max_restarts": -1, "max_task_retries": 3}
        self._opener = opener
        self._servers: dict[str, Any] = {}

    def at(self, place: ActorPlace) -> "FrameClient":
        node = place.node_id
        if node not in self._servers:
            self._servers[node] = local_ray.start_actor(FrameServer, node, self._opener, **self._settings)
        return FrameClient(self._servers[node])

    def close(self) -> None:
        import ray

        for server in self._servers.values():
            ray.kill(server)


class FrameServer:
    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._opening = Lock()
        self._encoder = cache(self._open)

    def encode(self, eyes: Eyes, device: str, rgb: np.ndarray, depth: np.ndarray, path: str) -> ColourAndDepth:
        """Returns these frames' features, and goes on to serve those that come through the socket at `path`."""
        with self._opening:
            encoder = self._encoder(eyes, device)
        features = encoder(rgb, depth)
        serve_connection(path, encoder, _DEADLINE_S)
        return features

    def _open(self, eyes: Eyes, device: str) -> Encoder:
        torch.set_num_threads(cores_here())  # Ray gives one to an actor that reserves none
        return Batching(self._opener(eyes, device_here(device)), _DEADLINE_S)


def device_here(device: str) -> str:
    """Returns the run's device on this node. A node that lacks that GPU uses its first, or else its CPU."""
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if not gpus:
        return "cpu"
    number = int(device.partition(":")[2] or 0)
    return f"cuda:{number if number < gpus else 0}"


class FrameClient:
    """An actor's way to its node's server. Several threads may call it at once, and each takes a connection."""

    def __init__(self, server: Any) -> None:
        self.server = server
        self._idle = defaultdict[tuple[Eyes, str], list[FrameConnection]](list)

    def __call__(self, eyes: Eyes, device: str, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        idle = self._idle[eyes, device]
        try:
            connection = idle.pop()
            features = connection.ask(rgb, depth)
        except (IndexError, OSError):  # there is none yet, or it is broken
            connection, features = open_connection(partial(self._through_ray, eyes, device, rgb, depth), _DEADLINE_S)
        idle.append(connection)
        return features

    def _through_ray(self, *arguments: object) -> ColourAndDepth:
        import ray

        try:
            return ray.get(self.server.encode.remote(*arguments), timeout=_DEADLINE_S)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError | ModuleNotFoundError) else error from None
        except ray.exceptions.RayError as error:
            fault = str(error).partition("\n")[0]
            raise ChildProcessError(f"The frame encoder keeps failing. Check the memory. Last time: {fault}") from None


class FrameConnection:
    """One end of a socket. It raises `OSError` if the other has gone, or is silent past the deadline."""

    def __init__(self, end: socket.socket, deadline_s: float) -> None:
        end.settimeout(deadline_s)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._end = end
        self._incoming = end.makefile("rb")

    def ask(self, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        try:
            self.send(rgb, depth)
            return self.receive()
        except OSError:
            self.close()
            raise

    def send(self, colour: np.ndarray, depth: np.ndarray) -> None:
        data = arrays_to_bytes({"colour": colour, "depth": depth})
        self._end.sendall(len(data).to_bytes(_LENGTH_BYTES, "big") + data)

    def receive(self) -> ColourAndDepth:
        length = int.from_bytes(self._read(_LENGTH_BYTES), "big")
        arrays = arrays_from_bytes(self._read(length))
        return arrays["colour"], arrays["depth"]

    def close(self) -> None:
        self._incoming.close()
        self._end.close()

    def _read(self, count: int) -> bytes:
        if len(data := self._incoming.read(count)) < count:
            raise ConnectionResetError("The other end has hung up.")
        return data


def open_connection(invite: Callable[[str], Any], deadline_s: float) -> tuple[FrameConnection, Any]:
    """Has `invite` get the server to call `serve_connection` with a path, which is private and is soon gone."""
    with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = str(Path(folder, "frames"))
        listener.bind(path)
        listener.listen()
        listener.settimeout(deadline_s)
        answer = invite(path)
        return FrameConnection(listener.accept()[0], deadline_s), answer


def serve_connection(path: str, encode: Encoder, deadline_s: float) -> None:
    """Encodes in a thread, which hangs up at any fault. The client then calls through Ray, and so learns the cause."""
    end = socket.socket(socket.AF_UNIX)
    connection = FrameConnection(end, deadline_s)
    end.connect(path)

    def serve() -> None:
        with closing(connection), suppress(Exception):
            while True:
                connection.send(*encode(*connection.receive()))

    Thread(target=serve, daemon=True).start()
