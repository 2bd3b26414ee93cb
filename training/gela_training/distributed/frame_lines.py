"""Frames one way and features the other, over a Unix socket.

Through Ray a frame would cost 6 ms of processor time, a third of it in the one raylet that a node's actors share.
"""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TypeVar

import numpy as np

from gela_agent.encoders.runtimes import ColourAndDepth, Encoder
from gela_envs.contracts.trajectory import arrays_from_bytes, arrays_to_bytes

Answer = TypeVar("Answer")

_LENGTH_BYTES = 8
_BUFFER_BYTES = 2**20  # so that a frame goes in one piece; the system may allow less


class Line:
    """One end. It raises `OSError` if the other has gone, or is silent past the deadline."""

    def __init__(self, end: socket.socket, deadline_s: float) -> None:
        end.settimeout(deadline_s)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._end, self._incoming = end, end.makefile("rb")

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
        arrays = arrays_from_bytes(self._read(int.from_bytes(self._read(_LENGTH_BYTES), "big")))
        return arrays["colour"], arrays["depth"]

    def close(self) -> None:
        self._incoming.close()
        self._end.close()

    def _read(self, count: int) -> bytes:
        if len(data := self._incoming.read(count)) < count:
            raise ConnectionResetError("The other end has hung up.")
        return data


def open_line(invite: Callable[[str], Answer], deadline_s: float) -> tuple[Line, Answer]:
    """`invite` has the other process call `serve_line` with a path, which only this user can reach and is soon gone."""
    with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(Path(folder, "frames")))
        listener.listen()
        listener.settimeout(deadline_s)
        answer = invite(path)
        return Line(listener.accept()[0], deadline_s), answer


def serve_line(path: str, encode: Encoder, deadline_s: float) -> None:
    """In a thread, which hangs up at any fault. The caller then invites it again, and so learns the cause."""
    line = Line(end := socket.socket(socket.AF_UNIX), deadline_s)
    end.connect(path)

    def serve() -> None:
        with closing(line), suppress(Exception):
            while True:
                line.send(*encode(*line.receive()))

    Thread(target=serve, daemon=True).start()
