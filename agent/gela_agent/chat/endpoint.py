"""One HTTP exchange with a server: where it goes, which key goes with it, and how much of the reply is read.

The `openai` client is not used. It sends its variables to any server, and reads an error's body without a limit.
"""

import ipaddress
import json
import os
import socket
from contextlib import aclosing, suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from gela_core import InputError, PolicyFault

LARGEST_REPLY_BYTES = 8_000_000  # once unpacked
_OPENAI = ("https", "api.openai.com", 443)
_OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
_OPENAI_HEADER_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_CONNECT_DEADLINE_S = 10.0
_MOST_REDIRECTS = 20
_SHORTEST_SECRET = 8  # characters; a stand-in such as "0" must not be cut out of answers


class Reply(NamedTuple):
    status: int
    headers: httpx2.Headers
    text: str
    is_whole: bool


class Passing(Exception):
    """A fault that waiting may cure."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        self.cause, self.retry_after = cause, retry_after


class Doubtful(Passing):
    """A fault that may pass, but that a wrong endpoint gives too. `lasting` is the error if it does not pass."""

    def __init__(self, cause: str, lasting: Exception) -> None:
        super().__init__(cause)
        self.lasting = lasting


class Endpoint:
    """A server's address, and the key that is meant for it."""

    def __init__(self, address: str, key_variable: str | None) -> None:
        self._url = _checked(address)
        self.address = address.rstrip("/")
        is_openai = _origin(self._url) == _OPENAI
        if key_variable is not None:
            self._key = _named_key(key_variable)
        else:
            self._key = _header_value(_OPENAI_KEY_VARIABLE) if is_openai else ""
        if self._key and self._url.scheme == "http" and not _is_loopback(self._url.host):
            raise InputError(
                f"The key would go to {self.address} unencrypted. Use https, or a tunnel to 127.0.0.1 (ssh -L), or "
                "leave out --key-variable if the server needs no key."
            )
        self.headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        if is_openai:
            account = {header: _header_value(variable) for header, variable in _OPENAI_HEADER_VARIABLES.items()}
            self.headers |= {header: value for header, value in account.items() if value}
        self._http: httpx2.AsyncClient | None = None

    @property
    def has_key(self) -> bool:
        return bool(self._key)

    async def post(self, request: dict[str, Any]) -> Reply:
        """Send a chat request. A redirect is followed only on the same server, and is otherwise the reply."""
        self._http = http = self._http or self._connect()
        sending = http.build_request("POST", f"{self.address}/chat/completions", json=request)
        try:
            for _ in range(_MOST_REDIRECTS):
                async with aclosing(await http.send(sending, stream=True)) as response:
                    onward = response.next_request
                    if onward is None or _origin(onward.url) != _origin(self._url):
                        return await _read(response)
                sending = onward
            cause = "It redirects without end"
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = self.shown(str(error) or type(error).__name__).removesuffix(".")
        lasting = PolicyFault(f"{self.address}: {cause}. Check --endpoint, and that the server runs.")
        raise Doubtful(f"{cause}.", lasting)

    async def close(self) -> None:
        if http := self._http:
            self._http = None
            await http.aclose()

    def shown(self, text: str) -> str:
        """Return the start of a server's words, for a message. They may quote the key, also as JSON or a URL would."""
        if self._key:
            in_json = json.dumps(self._key)[1:-1]
            for form in (self._key, in_json, in_json.replace("/", r"\/"), quote(self._key, safe="")):
                text = text.replace(form, "[key]")
        return text[:400]

    def without_key(self, answer: str) -> str:
        return answer.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else answer

    def _connect(self) -> httpx2.AsyncClient:
        limits = httpx2.Limits(max_connections=None)
        timeout = httpx2.Timeout(None, connect=_CONNECT_DEADLINE_S)  # the caller has a deadline for the whole
        host = self._url.host
        is_local = _is_loopback(host) or host.rstrip(".").rpartition(".")[2] == "localhost"
        try:
            # A client that is given its transport uses none of the environment's proxies.
            direct = httpx2.AsyncHTTPTransport(limits=limits) if is_local else None
            return httpx2.AsyncClient(headers=self.headers, limits=limits, timeout=timeout, transport=direct)
        except (ImportError, ValueError, httpx2.InvalidURL):
            raise InputError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Give an http:// URL there, or "
                "install socksio for a SOCKS one."
            ) from None


async def _read(response: httpx2.Response) -> Reply:
    if "," in response.headers.get("content-encoding", ""):  # a few bytes of that could take hours to unpack
        raise httpx2.DecodingError("Its reply is packed more than once")
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > LARGEST_REPLY_BYTES:
                break
    text = body.decode("utf-8-sig", errors="replace")
    return Reply(response.status_code, response.headers, text, is_whole=len(body) <= LARGEST_REPLY_BYTES)


def _checked(address: str) -> httpx2.URL:
    """Messages name the endpoint, so it must hold no secret."""
    with suppress(ValueError, httpx2.InvalidURL):
        url = httpx2.URL(address)
        is_plain = address.isprintable() and not set(address) & set(" @?#\\")
        has_good_port = url.port is None or 0 < url.port < 2**16
        if is_plain and url.scheme in ("http", "https") and url.host and has_good_port:
            return url
    raise InputError("The endpoint must be a URL such as http://127.0.0.1:8000/v1, with no password or query in it.")


def _origin(url: httpx2.URL) -> tuple[str, str, int]:
    usual_port = 443 if url.scheme == "https" else 80
    return url.scheme, url.host, url.port or usual_port


def _named_key(variable: str) -> str:
    """The variable's name is not repeated, since the key itself may have been given by mistake."""
    if key := _header_value(variable):
        return key
    raise InputError("The variable that --key-variable names is not set. Give its name, and not the key itself.")


def _header_value(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} has a character that no key has. Set it again.")
    return value


def _is_loopback(host: str) -> bool:
    """0.0.0.0 counts: servers print it as their address, and a connection to it stays on this machine."""
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # 127.1 is an address too
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
