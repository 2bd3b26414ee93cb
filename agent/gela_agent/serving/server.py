"""The policy server's socket. Requests that arrive during one batch make up the next, so a lone client never waits."""

import threading
import time
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import zmq
from zmq.auth.thread import ThreadAuthenticator

from gela_agent.serving.episodes import ServedEpisode, ServedEpisodes, Work, step_together
from gela_agent.serving.offer import Offer
from gela_core import InputError, PolicyFault
from gela_sim_bridge.policy import protocol
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import VERSION, Act, Header, Logits, Refusal, ServerLimits, Timings, Welcome

_BATCH = 256  # a batch closes at this many requests, or episodes
_QUEUED = 4  # messages that ZeroMQ holds for each client
_IDLE_MS = 200
_ERROR_LENGTH = 200
_ENCODE = msgspec.msgpack.Encoder().encode
_HEADER, _REQUEST = (msgspec.msgpack.Decoder(kind).decode for kind in (Header, protocol.Request))


class _Waiting(NamedTuple):
    client: bytes
    request: Act
    episodes: list[ServedEpisode]
    read_at: float


class _OnlyKey(NamedTuple):
    """Tells ZeroMQ's authenticator which client key to admit."""

    public: bytes

    def callback(self, _domain: str, key: bytes) -> bool:
        return key == self.public


class PolicyServer:
    """Serves a policy. Set `offer`, from any thread, to give new episodes other weights. Port 0 takes a free one."""

    def __init__(
        self,
        offer: Offer,
        address: str = protocol.DEFAULT_ADDRESS,
        keys: Keys | None = None,
        limits: ServerLimits = ServerLimits(),
    ) -> None:
        address, loopback = protocol.endpoint(address)
        if not (loopback or keys):
            raise InputError(
                f"{address} is not on loopback, so it needs keys. Make them with `gela keys FOLDER`, and pass --keys."
            )
        self.offer, self._limits, self.episodes = offer, limits, ServedEpisodes(limits)
        self.stopping = threading.Event()
        with ExitStack() as held:
            context = held.enter_context(zmq.Context())
            socket: zmq.Socket = held.enter_context(context.socket(zmq.ROUTER))
            # ZeroMQ hangs up on a larger frame without reading it.
            socket.maxmsgsize = limits.message_bytes + protocol.HEADER_LIMIT_BYTES
            socket.linger, socket.rcvhwm, socket.ipv6 = 0, _QUEUED, "[" in address
            if keys:
                authenticator = ThreadAuthenticator(context)
                authenticator.start()
                held.callback(authenticator.stop)
                authenticator.configure_curve_callback("*", _OnlyKey(keys.peer.encode()))
                socket.curve_secretkey, socket.curve_server = keys.secret.encode(), True
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                advice = "Give a free port, and an IP address of this machine: ZeroMQ does not look names up."
                raise InputError(f"Cannot listen on {address} ({error.strerror}). {advice}") from None
            self._socket, self._held = socket, held.pop_all()
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def serve(self) -> None:
        """Answers requests until `stopping` is set."""
        while not self.stopping.is_set():
            self.episodes.expire()
            if self._socket.poll(_IDLE_MS):
                self._answer(*self._gather())

    def _gather(self) -> tuple[list[_Waiting], list[Work]]:
        """Read what has arrived. A step that is answered already, or that this batch has, makes no more work."""
        waiting: list[_Waiting] = []
        work: list[Work] = []
        taken: set[int] = set()
        for _ in range(_BATCH):
            if len(taken) >= _BATCH or not self._socket.poll(0):
                break
            client, header, *frames = self._socket.recv_multipart()
            if not (admitted := self._admit(client, header, frames)):
                continue
            request, episodes, observation = admitted
            waiting.append(_Waiting(client, request, episodes, time.perf_counter()))
            due = zip(episodes, request.steps, strict=True)
            rows = [row for row, (each, step) in enumerate(due) if step == each.answered and id(each) not in taken]
            taken.update(id(episodes[row]) for row in rows)
            if len(rows) == len(episodes):
                work.append((episodes, observation))
            elif rows:
                work.append(([episodes[row] for row in rows], {name: each[rows] for name, each in observation.items()}))
        return waiting, work

    def _admit(self, client: bytes, header: bytes, frames: list[bytes]) -> tuple[Act, list[ServedEpisode], Any] | None:
        """Returns a request that is in order and needs the policy. Any other is answered here."""
        request_id, offer = 0, self.offer
        try:
            if len(header) > protocol.HEADER_LIMIT_BYTES:
                raise InputError(f"A header can have at most {protocol.HEADER_LIMIT_BYTES:,} bytes.")
            version, request_id = msgspec.structs.astuple(_HEADER(header))
            if version != VERSION:
                raise InputError(f"It speaks version {VERSION} of the protocol, not {version}. Install one release.")
            if sum(map(len, frames)) > self._limits.message_bytes:
                raise InputError(f"A message can have at most {self._limits.message_bytes:,} bytes.")
            if not isinstance(request := _REQUEST(header), Act):
                self._send(client, Welcome(offer.description(self._limits), version=VERSION, id=request_id))
                return None
            self.episodes.end(request.ended)
            if not request.episodes:
                return None
            offer.require_layouts(request.arrays, len(request.episodes))
            observation = protocol.read_arrays(request.arrays, frames)
            offer.require_values(observation)
            return request, self.episodes.find(request.episodes, request.steps, offer), observation
        except (InputError, PolicyFault, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._refuse(client, request_id, str(error), isinstance(error, PolicyFault))
            return None

    def _answer(self, waiting: list[_Waiting], work: list[Work]) -> None:
        began = time.perf_counter()
        if work:
            step_together(work)
        policy_ms = (time.perf_counter() - began) * 1000
        size = sum(len(episodes) for episodes, _ in work)
        for client, request, episodes, read_at in waiting:
            if [episode.answered - 1 for episode in episodes] != request.steps:
                self._refuse(client, request.id, "This step got no answer. The server's log may say why.", True)
                continue
            logits = np.array([episode.logits for episode in episodes], np.float32)
            versions = [episode.offer.weights_version for episode in episodes]
            timings = Timings((began - read_at) * 1000, policy_ms, size)
            listed = protocol.layouts({"logits": logits})
            words = [episode.offer.policy.word_in_hand(episode.memory) for episode in episodes]
            self._send(client, Logits(listed, versions, timings, words, version=VERSION, id=request.id), logits)

    def _refuse(self, client: bytes, request_id: int, error: str, fault: bool) -> None:
        self._send(client, Refusal(error[:_ERROR_LENGTH], fault, version=VERSION, id=request_id))

    def _send(self, client: bytes, reply: protocol.Reply, *arrays: Any) -> None:
        """Sends a reply without blocking. It is dropped if its client is gone, or does not read."""
        self._socket.send_multipart([client, _ENCODE(reply), *arrays])
