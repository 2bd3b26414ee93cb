"""One page on loopback, and the JSON routes that only that page may call."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_type_hints

import msgspec

from gela_core import InputError

Route = Callable[[Any], object]  # its one argument, `question`, is decoded as its annotation says
_BODY_LIMIT_BYTES = 1 << 16


@contextmanager
def serving(page: str, routes: Mapping[str, Route], port: int) -> Iterator[str]:
    """Yields the page's address. Routes are called one at a time. Port 0 takes a free one."""
    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} ({error}). Choose another --port.") from None
    server.page, server.routes, server.turn = page.encode(), routes, threading.Lock()
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # so that the last answer is sent before the command ends
    page: bytes
    routes: Mapping[str, Route]
    turn: threading.Lock


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        if not self._is_ours():
            self._refuse(HTTPStatus.FORBIDDEN, "Open the address that the command printed.")
        elif self.path != "/":
            self._refuse(HTTPStatus.NOT_FOUND, "There is only one page.")
        else:
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page)

    def do_POST(self) -> None:
        size, route = self.headers.get("Content-Length", ""), self.server.routes.get(self.path)
        if not self._is_ours() or self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.FORBIDDEN, "Only this server's own page may ask.")
        elif route is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such route.")
        elif not (size.isdecimal() and len(size) < 10 and int(size) <= _BODY_LIMIT_BYTES):
            self._refuse(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request can have at most {_BODY_LIMIT_BYTES:,} bytes."
            )
        else:
            self._answer(route, self.rfile.read(int(size)))

    def log_message(self, *_: Any) -> None:
        """Logs nothing, since the terminal is for the command's own words."""

    def _answer(self, route: Route, body: bytes) -> None:
        try:
            question = msgspec.json.decode(body, type=get_type_hints(route)["question"])
            with self.server.turn:
                answer = route(question)
        except (InputError, OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self._send(HTTPStatus.OK, "application/json", msgspec.json.encode(answer))

    def _is_ours(self) -> bool:
        """Checks the Host header against DNS rebinding. The port is ignored, since an ssh tunnel may change it."""
        host = self.headers.get("Host", "")
        return (
            host.partition(":")[0] in ("127.0.0.1", "localhost")
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        )

    def _refuse(self, status: HTTPStatus, error: str) -> None:
        self._send(status, "application/json", msgspec.json.encode({"error": error}))

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        headers = {"Content-Type": kind, "Content-Length": str(len(content)), "Cache-Control": "no-store"}
        for name, value in (headers | {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
