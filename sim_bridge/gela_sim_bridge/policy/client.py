"""The light client of `gela serve`. It needs neither PyTorch nor Ray."""

import os
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zmq

from gela_core.errors import InputError, PolicyFault
from gela_core.open_envs import require_readable
from gela_sim_bridge.policy import protocol
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import VERSION, Act, Hello, Logits, Refusal, Timings, Welcome

_TRIES = 3  # within the deadline, each on a new connection
_REPLY_LIMIT_BYTES = 64 << 20
_FAREWELL_MS = 200
_ENCODE, _DECODE = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(protocol.Reply).decode


class _Ticket:
    """Names an episode. Once no memory holds it, the server is told to drop that episode."""

    def __init__(self, ended: deque[bytes]) -> None:
        self.id = os.urandom(16)
        self.word: int | None = None
        weakref.finalize(self, ended.append, self.id)


class PolicyClient(AbstractContextManager["PolicyClient"]):
    """A served policy, which acts as a `gela_envs.Agent`. Use it from one thread.

    Every call is answered within `deadline_s`, or raises `PolicyFault`. Until then it is sent again over a new
    connection, which is safe: the server answers a repeated step from its memory.
    """

    def __init__(
        self, address: str = protocol.DEFAULT_ADDRESS, keys: str | Path | Keys | None = None, deadline_s: float = 30.0
    ) -> None:
        if not 0 < deadline_s <= 86_400:
            raise InputError(f"The deadline must be positive and at most a day, not {deadline_s} s.")
        self.address, self._deadline_s = protocol.endpoint(address)[0], deadline_s
        self.keys = keys if keys is None or isinstance(keys, Keys) else Keys.read(keys, "client")
        self._socket: zmq.Socket | None = None
        self._ids, self._ended = count(1), deque[bytes]()
        self.timings: Timings | None = None  # of the latest answer
        self.weights_versions: list[int] = []  # that gave it, for each episode
        self.description = self._ask(Hello(version=VERSION, id=0), [], Welcome)[0].description

    def act(self, observation: Mapping[str, np.ndarray], memories: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
        """Logits (episodes, actions), and a memory for each episode's next call. At its start that is None."""
        arrays = self._as_described(observation, len(memories))
        if all(memory is None for memory in memories):
            require_readable(observation, self.description.require_fit_env)
        places = [memory or (_Ticket(self._ended), 0) for memory in memories]
        request = Act(
            [ticket.id for ticket, _ in places],
            [step for _, step in places],
            protocol.layouts(arrays),
            self._take_ended(),
            version=VERSION,
            id=next(self._ids) % 2**31,
        )
        reply, frames = self._ask(request, list(arrays.values()), Logits)
        if reply.arrays != {"logits": protocol.Layout("<f4", (len(memories), self.description.actions))}:
            raise PolicyFault(f"{self.address} did not answer with logits. Check that it is `gela serve`.")
        self.timings, self.weights_versions = reply.timings, reply.weights_versions
        for (ticket, _), word in zip(places, reply.words, strict=False):
            ticket.word = word
        logits = protocol.read_arrays(reply.arrays, frames)["logits"].copy()
        return logits, [(ticket, step + 1) for ticket, step in places]

    def word_in_hand(self, memory: Any) -> int | None:
        """The place, among its instruction's ids, of the one that an episode has come to, if the policy can tell."""
        return memory[0].word

    def episode(self) -> "Episode":
        """Begin one episode. Its `act` takes an environment's observation, and returns the action."""
        return Episode(self)

    def close(self) -> None:
        """Tell the server which episodes have ended, and disconnect."""
        if self._socket and self._ended:
            with suppress(zmq.Again):  # else they expire
                self._socket.send(_ENCODE(Act(ended=self._take_ended(), version=VERSION, id=0)), zmq.NOBLOCK)
        self._disconnect(_FAREWELL_MS)

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_ended(self) -> list[bytes]:
        return [self._ended.popleft() for _ in range(min(len(self._ended), 4096))]

    def _as_described(self, observation: Mapping[str, np.ndarray], episodes: int) -> dict[str, np.ndarray]:
        arrays = {}
        for name, layout in self.description.observation.items():
            found = np.shape(observation[name]) if name in observation else "absent"
            needed = (episodes, *layout.shape)
            if found != needed:
                raise InputError(
                    f"The policy at {self.address} reads `{name}` of shape {needed}, but it is {found}. "
                    "Make the environment as the client's `description` says."
                )
            arrays[name] = np.ascontiguousarray(observation[name], layout.dtype)
        size, limit = sum(array.nbytes for array in arrays.values()), self.description.limits.message_bytes
        if size > limit:
            raise InputError(f"{episodes} observations are {size:,} bytes, over the server's {limit:,}. Send fewer.")
        return arrays

    def _ask(self, request: Hello | Act, arrays: list[Any], expected: type) -> tuple[Any, list[bytes]]:
        for _ in range(_TRIES):
            socket, deadline = self._connected(), time.monotonic() + self._deadline_s / _TRIES
            with suppress(zmq.Again):
                socket.send_multipart([_ENCODE(request), *arrays], zmq.NOBLOCK)
            while socket.poll(max(deadline - time.monotonic(), 0) * 1000):  # type: ignore[arg-type]
                header, *frames = socket.recv_multipart()
                if (reply := self._read(header)).id != request.id:
                    continue  # to a call that was interrupted
                if isinstance(reply, expected):
                    return reply, frames
                self._disconnect()
                if isinstance(reply, Refusal):
                    raise (PolicyFault if reply.fault else InputError)(f"The policy at {self.address}: {reply.error}")
                raise PolicyFault(f"{self.address} answered another question. Check that it is `gela serve`.")
            self._disconnect()
        keys = "that these are its keys" if self.keys else "whether it needs keys"
        raise PolicyFault(
            f"No answer from {self.address} within {self._deadline_s:g} s. "
            f"Check that `gela serve` runs there, and {keys}."
        )

    def _read(self, header: bytes) -> protocol.Reply:
        try:
            return _DECODE(header)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._disconnect()
            raise PolicyFault(f"{self.address} does not speak version {VERSION} of the protocol ({error}).") from None

    def _connected(self) -> zmq.Socket:
        if self._socket is None:
            socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
            socket.linger, socket.maxmsgsize, socket.ipv6 = 0, _REPLY_LIMIT_BYTES, "[" in self.address
            if self.keys:
                socket.curve_secretkey, socket.curve_serverkey = self.keys.secret.encode(), self.keys.peer.encode()
                socket.curve_publickey = zmq.curve_public(self.keys.secret.encode())
            try:
                socket.connect(self.address)
            except zmq.ZMQError as error:
                socket.close()
                raise InputError(f"Cannot connect to {self.address} ({error}). Check the address.") from None
            self._socket = socket
        return self._socket

    def _disconnect(self, linger_ms: int = 0) -> None:
        if self._socket:
            self._socket.close(linger_ms)
        self._socket = None


class Episode:
    """One episode of a single environment."""

    def __init__(self, client: PolicyClient) -> None:
        self._client, self._memories = client, [None]

    def act(self, observation: Mapping[str, np.ndarray]) -> int:
        """The best action for the next observation."""
        batch = {name: np.asarray(values)[None] for name, values in observation.items()}
        logits, self._memories = self._client.act(batch, self._memories)
        return int(logits[0].argmax())
