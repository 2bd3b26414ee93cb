"""A MessagePack-RPC server that answers as AirSim's library, rpclib, does."""

import inspect
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from gela_core.errors import InputError
from gela_sim_bridge.airsim import wire

_REQUEST_LIMIT_BYTES = 1 << 20
_IDLE_DEADLINE_S = 24 * 3600  # a client may wait out a long update between two flights
_SEND_DEADLINE_S = 60
_ERROR_LENGTH = 300


class RpcServer(socketserver.ThreadingTCPServer):
    """Serves MessagePack-RPC on loopback only, since it has no authentication. Port 0 takes a free one.

    A method that takes time returns a `Future`, and its connection serves other calls meanwhile.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, methods: Mapping[str, Callable[..., Any]]) -> None:
        self._methods = methods
        self._counts = {name: len(inspect.signature(method).parameters) for name, method in methods.items()}
        try:
            super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port} ({error}). Choose another port.") from None

    @property
    def port(self) -> int:
        return self.socket.getsockname()[1]

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve one connection until it closes, or sends what is not a request."""
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        messages, sending = wire.Messages(request, _REQUEST_LIMIT_BYTES), threading.Lock()
        # A manoeuvre's reply comes from its own thread, and needs a time-out of its own.
        with request.dup() as replies, suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
            replies.settimeout(_SEND_DEADLINE_S)

            def reply(call_id: int, error: str | None, result: Any) -> None:
                with sending:
                    replies.sendall(wire.pack([wire.RESPONSE, call_id, error and error[:_ERROR_LENGTH], result]))

            def reply_later(call_id: int, done: Future[Any]) -> None:
                with suppress(OSError):
                    reply(call_id, None, done.result())

            while True:
                match msgspec.msgpack.decode(messages.next(time.monotonic() + _IDLE_DEADLINE_S)):
                    case [wire.REQUEST, int(call_id), str(method), list(arguments)]:
                        error, result = self._answer(method, arguments)
                        if isinstance(result, Future):
                            result.add_done_callback(partial(reply_later, call_id))
                        else:
                            reply(call_id, error, result)
                    case [wire.NOTIFICATION, str(method), list(arguments)]:
                        self._answer(method, arguments)
                    case _:
                        return

    def _answer(self, method: str, arguments: list[Any]) -> tuple[str | None, Any]:
        """Returns a call's error and result. Errors are in rpclib's words, since clients match on those."""
        if method not in self._methods:
            return f"rpclib: server could not find function '{method}' with argument count {len(arguments)}.", None
        if len(arguments) != self._counts[method]:
            counts = f"Expected: {self._counts[method]}, got: {len(arguments)}"
            return f"rpclib: Function '{method}' was called with an invalid number of arguments. {counts}", None
        try:
            return None, self._methods[method](*arguments)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            return f"rpclib: function '{method}' threw an exception: {error}", None
