"""A stand-in for an OpenAI-compatible server, whose replies a test decides."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    body: object = ""
    headers: tuple = ()


def completion(text, usage=(100, 10), finish="stop", **more):
    counted = usage and dict(zip(("prompt_tokens", "completion_tokens"), usage, strict=True))
    choice = {"message": {"content": text}, "finish_reason": finish}
    return Reply(200, {"choices": [choice], "usage": counted, **more})


def text_of(message):
    return message["content"] if isinstance(message["content"], str) else message["content"][-1]["text"]


def three_moves(request):
    """It takes its last choice three times, and stops."""
    prompt = text_of(request["messages"][0])
    moved = len(re.findall(r"(?m)^At place", prompt))
    return f"Action: {re.findall(r'(?m)^([0-9]+): ', prompt)[-1] if moved < 3 else 0}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.headers.append(dict(self.headers))
        self.server.keys.add(self.headers["Authorization"])
        reply = self.server.reply(request)
        if reply is None:  # it hangs up
            return
        status, body, headers = completion(reply) if isinstance(reply, str) else reply
        with suppress(ConnectionError):
            self.send_response(status)
            for header in (("Content-Type", "application/json"), *headers):
                self.send_header(*header)
            self.end_headers()
            if isinstance(body, Iterator):  # of bytes, perhaps without end
                self.wfile.writelines(body)
            else:
                self.wfile.write(body.encode() if isinstance(body, str) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def chat_server(reply=three_moves):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.reply, server.requests, server.headers, server.keys = reply, [], [], set()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
