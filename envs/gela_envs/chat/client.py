"""Asking a server: each request is paid for once, within a deadline and a budget."""

import asyncio
import hashlib
import ipaddress
import logging
import os
import random
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import msgspec
import openai

from gela_core import InputError, PolicyFault
from gela_core.files import require_writable, write_json
from gela_core.reading import read_own
from gela_envs.chat.replies import VERSION, Answer, answer_or_status

USUAL_KEY_VARIABLE = "OPENAI_API_KEY"
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30.0
_WARN_EVERY_S = 30.0
_SHORTEST_SECRET = 8  # characters; a stand-in such as "0" must not be cut out of answers
_log = logging.getLogger(__name__)
_ADVICE = {
    401: "Check the key in the variable that --key-variable names.",
    402: "Check the account's credit.",
    404: "Check the model's name, and that --endpoint ends in /v1.",
    429: "Check the account's credit.",
}
_OTHER_ADVICE = (
    "If the prompt is too long, give the server a larger context, or shorten --prompt. Else change --request, or leave "
    "a drone's pictures out with --no-frames."
)


class _Passing(Exception):
    """A fault that waiting may cure."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        self.cause, self.retry_after = cause, retry_after


class ChatClient:
    """Its coroutines must all run in one event loop."""

    def __init__(
        self, endpoint: str, key_variable: str, cache: Path | None, deadline_s: float, budget_tokens: int | None
    ) -> None:
        self._endpoint, self._key = _checked(endpoint), _key_in(key_variable)
        self._cache, self._deadline_s, self._budget = cache, deadline_s, budget_tokens
        if cache:
            require_writable(cache / "answer.json")
        if self._key and urlsplit(endpoint).scheme == "http" and not _is_loopback(urlsplit(endpoint).hostname or ""):
            _log.warning("The key goes to %s unencrypted. Use https, or unset %s.", self._endpoint, key_variable)
        self._api: openai.AsyncOpenAI | None = None
        self._asking = WeakValueDictionary[str, asyncio.Lock]()
        self.paid_tokens, self._has_answered, self._counts_tokens, self._warned_at = 0, False, True, -_WARN_EVERY_S

    async def ask(self, request: dict[str, Any]) -> Answer:
        if not self._cache:
            return await self._paid_for(request)
        name = hashlib.sha256(msgspec.json.encode([self._endpoint, request], order="sorted")).hexdigest()
        path = self._cache / name[:2] / f"{name}.json"
        async with self._asking.setdefault(name, asyncio.Lock()):  # two episodes may have the same prompt
            with suppress(InputError):  # it has not been asked yet, or the file is damaged
                return read_own(path, Answer, "cached answer", VERSION)
            write_json(path, answer := await self._paid_for(request))
            return answer

    async def close(self) -> None:
        if api := self._api:
            self._api = None
            await api.close()

    async def _paid_for(self, request: dict[str, Any]) -> Answer:
        answer = await self._within_deadline(request)
        self.paid_tokens += answer.prompt_tokens + answer.answer_tokens
        self._has_answered, self._counts_tokens = True, answer.prompt_tokens > 0
        return msgspec.structs.replace(answer, text=self._hidden(answer.text))

    async def _within_deadline(self, request: dict[str, Any]) -> Answer:
        ends, cause = time.monotonic() + self._deadline_s, "It was silent."
        with suppress(TimeoutError):
            async with asyncio.timeout(self._deadline_s):
                for tries in count():
                    self._require_budget()
                    try:
                        return await self._once(request)
                    except _Passing as fault:
                        cause, wait_s = fault.cause, _wait_s(fault.retry_after, tries)
                    if time.monotonic() + wait_s > ends:
                        break
                    if tries or wait_s > _FIRST_WAIT_S:  # a server often closes an idle connection just as it is used
                        self._warn(cause)
                    await asyncio.sleep(wait_s)
        raise PolicyFault(
            f"{self._endpoint} gives no answer within {self._deadline_s:g} s. {cause} Lower --agents, or raise "
            "--deadline-s."
        )

    async def _once(self, request: dict[str, Any]) -> Answer:
        # The client's own retries have a count but no deadline, and it insists on some key.
        self._api = self._api or openai.AsyncOpenAI(
            base_url=self._endpoint, api_key=self._key or "none", max_retries=0, timeout=self._deadline_s
        )
        fields = dict(request)
        try:
            reply = await self._api.chat.completions.with_raw_response.create(
                model=fields.pop("model"), messages=fields.pop("messages"), extra_body=fields
            )
        except openai.APIStatusError as error:
            raise self._refusal(error.status_code, error.response) from None
        except openai.APIError as error:
            cause = self._hidden(f"{error} {error.__cause__ or ''}".strip().removesuffix("."))
            if self._has_answered or isinstance(error, openai.APITimeoutError):
                raise _Passing(f"{cause}.") from None
            raise PolicyFault(f"{self._endpoint}: {cause}. Check --endpoint, and that the server runs.") from None
        if isinstance(found := answer_or_status(reply.content), Answer):
            return found
        if found:
            raise self._refusal(found, reply.http_response)
        start = self._hidden(reply.text)[:200]
        raise PolicyFault(f"{self._endpoint} sent no chat completion, but {start!r}. Check --endpoint.")

    def _require_budget(self) -> None:
        if self._budget is not None and not self._counts_tokens:
            raise InputError(f"{self._endpoint} counts no tokens, so it cannot keep a budget. Drop --budget-tokens.")
        if self._budget is not None and self.paid_tokens >= self._budget:
            raise PolicyFault(f"The budget of {self._budget:,} tokens is spent.")

    def _refusal(self, status: int, response: Any) -> Exception:
        said = f"It said {status}: {self._hidden(response.text)[:400]!r}."
        if (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in response.text:
            return _Passing(said, response.headers.get("retry-after", ""))
        return InputError(f"{self._endpoint} refuses the request. {said} {_ADVICE.get(status, _OTHER_ADVICE)}")

    def _hidden(self, text: str) -> str:
        """A server may quote the key."""
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _warn(self, cause: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_EVERY_S:
            self._warned_at = time.monotonic()
            _log.warning("Waiting for %s. %s", self._endpoint, cause)


def _wait_s(retry_after: str, tries: int) -> float:
    """Twice as long each time, with jitter so that episodes do not all come back at once; or as long as it asks."""
    usual = min(_FIRST_WAIT_S * 2 ** min(tries, 10), _LONGEST_WAIT_S) * random.uniform(0.5, 1)
    with suppress(ValueError):
        return max(usual, float(retry_after))
    return usual


def _checked(endpoint: str) -> str:
    """Messages name the endpoint, so it must hold no secret."""
    with suppress(ValueError):
        parts = urlsplit(endpoint)
        plain = endpoint.isprintable() and not ({*endpoint} & {*" @?#"})
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return endpoint.rstrip("/")
    raise InputError("The endpoint must be a URL such as http://127.0.0.1:8000/v1, with no password or query in it.")


def _key_in(variable: str) -> str:
    """The variable's name is not repeated either, since the key itself may have been given by mistake."""
    key = os.environ.get(variable, "").strip()
    if not key and variable != USUAL_KEY_VARIABLE:
        raise InputError("The variable that --key-variable names is not set. Give its name, and not the key itself.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has a character that no key has. Set it again.")
    return key


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
