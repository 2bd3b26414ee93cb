"""Getting an answer from a server, within a deadline and a budget.

A reply that holds no answer tells whether to wait, to ask in another way, or to give up.
"""

import asyncio
import logging
import random
import re
import time
from contextlib import suppress
from typing import Any

import msgspec
import tenacity

from gela_agent.chat.endpoint import LARGEST_REPLY_BYTES, Doubtful, Endpoint, Passing, Reply
from gela_agent.chat.prompts import has_frame
from gela_agent.chat.replies import Answer, completion_in
from gela_core import InputError, PolicyFault

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30.0
_TRIES_IN_DOUBT = 4
_WARN_EVERY_S = 30.0
_log = logging.getLogger(__name__)
_BAD_REQUEST = (400, 413, 415, 422)
_BUSY = (408, 409, 429)
_NOT_IMPLEMENTED = 501
_TELLING_CHARACTERS = 4000  # a longer error only goes on to quote the request
_UNSUPPORTED = re.compile(r"unsupported|(?:not|n't) (?:currently )?support|missing data required|not compiled for")
_ABOUT_PICTURES = re.compile(r"image|multi-?modal|mmproj|\bvision")
_ADVICE = {
    401: "Check the key in the variable that --key-variable names.",
    402: "Check the account's credit.",
    403: "Check that the key in the variable that --key-variable names may use this model.",
    404: "Check the model's name, and that --endpoint ends in /v1.",
    405: "Check --endpoint.",
    429: "Check the account's credit.",
    _NOT_IMPLEMENTED: "Check --endpoint.",
}
_NO_KEY = "No key was sent. Name the variable that holds this service's key with --key-variable."
_NO_FRAMES = "If the model reads only text, leave the pictures out with --no-frames."
_OTHER_ADVICE = (
    "If the prompt is too long, give the server a larger context, or shorten --prompt. Else change --request."
)


class BadRequest(InputError):
    """The server objects to something in the request. `reason` is what it said, in lower case."""

    reason = ""


class ChatClient:
    """A client that retries after faults that may pass, and counts what is paid. It serves one event loop."""

    def __init__(self, address: str, key_variable: str | None, deadline_s: float, budget_tokens: int | None) -> None:
        self.endpoint = Endpoint(address, key_variable)
        self.paid_tokens = 0
        self._deadline_s = deadline_s
        self._budget = budget_tokens
        self._has_answered = False
        self._counts_tokens = True
        self._warned_at = -_WARN_EVERY_S

    async def ask(self, request: dict[str, Any]) -> Answer:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Passing),
            wait=_wait_s,
            stop=tenacity.stop_before_delay(self._deadline_s),
            before_sleep=self._warn,
        )
        cause = "It was silent."
        with suppress(TimeoutError, tenacity.RetryError):
            async with asyncio.timeout(self._deadline_s):
                async for attempt in retrying:
                    self._require_budget()
                    with attempt:
                        return await self._ask_once(request)
                    fault = _fault_of(attempt.retry_state)
                    if isinstance(fault, Passing):
                        self._require_hope(fault, attempt.retry_state.attempt_number)
                        cause = fault.cause
        raise PolicyFault(
            f"{self.endpoint.address} gives no answer within {self._deadline_s:g} s. {cause} Lower --agents, raise "
            "--deadline-s, or limit `max_tokens` with --request."
        )

    async def _ask_once(self, request: dict[str, Any]) -> Answer:
        endpoint = self.endpoint
        reply = await endpoint.post(request)
        if reply.status >= 300:
            raise _refusal(endpoint, reply.status, reply, has_frame(request["messages"]))
        completion = completion_in(reply.text) if reply.is_whole else None
        if completion is None:
            raise _no_completion(endpoint, reply)
        answer = completion.answer
        self.paid_tokens += answer.tokens
        if completion.error_status:
            raise _refusal(endpoint, completion.error_status, reply, has_frame(request["messages"]))
        self._has_answered = True
        if not answer.is_blank:  # a filtered turn may be free
            self._counts_tokens = answer.tokens > 0
        text = endpoint.without_key(answer.text)
        return msgspec.structs.replace(answer, text=text, model=endpoint.without_key(answer.model))

    def _require_hope(self, fault: Passing, tries: int) -> None:
        """A server that has answered is waited for, unless it refuses. An endpoint that never has may be wrong."""
        if not isinstance(fault, Doubtful) or tries < _TRIES_IN_DOUBT:
            return
        if not self._has_answered or isinstance(fault.lasting, InputError):
            raise fault.lasting from None

    def _require_budget(self) -> None:
        if self._budget is None:
            return
        if not self._counts_tokens:
            address = self.endpoint.address
            raise InputError(f"{address} counts no tokens, so it cannot keep a budget. Drop --budget-tokens.")
        if self.paid_tokens >= self._budget:
            raise PolicyFault(f"The budget of {self._budget:,} tokens is spent.")

    def _warn(self, state: tenacity.RetryCallState) -> None:
        """Says that it waits, but not after one short fault: a server often closes an idle connection as it is used."""
        is_slight = state.attempt_number == 1 and state.upcoming_sleep <= _FIRST_WAIT_S
        if not is_slight and time.monotonic() - self._warned_at > _WARN_EVERY_S:
            self._warned_at = time.monotonic()
            _log.warning("Waiting for %s. %s", self.endpoint.address, _fault_of(state).cause)


def _fault_of(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _wait_s(state: tenacity.RetryCallState) -> float:
    """Returns a wait that doubles, with jitter so that episodes do not all come back at once; or the server's own."""
    usual = tenacity.wait_exponential(multiplier=_FIRST_WAIT_S, max=_LONGEST_WAIT_S)(state) * random.uniform(0.5, 1)
    with suppress(ValueError):
        return max(usual, float(_fault_of(state).retry_after))
    return usual


def _no_completion(endpoint: Endpoint, reply: Reply) -> Exception:
    """Return the fault for a reply that claims success."""
    if not reply.is_whole:
        return PolicyFault(
            f"{endpoint.address} sent a reply of over {LARGEST_REPLY_BYTES:,} bytes. Check --endpoint, or set a lower "
            "`max_tokens` with --request."
        )
    sent = f"sent no chat completion, but {endpoint.shown(reply.text)!r}."
    return Doubtful(f"It {sent}", PolicyFault(f"{endpoint.address} {sent} Check --endpoint."))


def _refusal(endpoint: Endpoint, status: int, reply: Reply, with_frame: bool) -> Exception:
    """Return the fault for an error's status."""
    if 300 <= status < 400:
        target = endpoint.shown(reply.headers.get("location", ""))
        return InputError(
            f"{endpoint.address} redirects to {target!r}, where nothing was sent. If you trust that server, give it as "
            "--endpoint."
        )
    said = f"It said {status}: {endpoint.shown(reply.text)!r}."
    refuses = f"{endpoint.address} refuses the request. {said}"
    reason = reply.text[:_TELLING_CHARACTERS].lower().lstrip()
    is_page = reason.startswith("<")
    # llama.cpp and Ollama give status 500 for what a model cannot do.
    is_unsupported = status == 500 and not is_page and bool(_UNSUPPORTED.search(reason))
    may_pass = status in _BUSY or (status >= 500 and status != _NOT_IMPLEMENTED and not is_unsupported)
    if may_pass and "insufficient_quota" not in reason:
        return Passing(said, reply.headers.get("retry-after", ""))
    if with_frame and _ABOUT_PICTURES.search(reason) and not is_page and status not in (401, 402, 403):
        advice = _NO_FRAMES
    elif status in (401, 403) and not endpoint.has_key:
        advice = _NO_KEY
    else:
        advice = _ADVICE.get(status, f"{_OTHER_ADVICE} {_NO_FRAMES}" if with_frame else _OTHER_ADVICE)
    if is_page:  # from something in front of the server
        return Doubtful(said, InputError(f"{refuses} {advice}"))
    error = BadRequest(f"{refuses} {advice}")
    if status in _BAD_REQUEST or is_unsupported:
        error.reason = reason
    return error
