"""Getting an answer from a server, within a deadline and a budget."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from typing import Any

import msgspec
import tenacity

from gela_agent.chat.endpoint import Endpoint, Unreachable
from gela_agent.chat.prompts import has_frame
from gela_agent.chat.refusals import Doubtful, Passing, no_completion, refusal, unreachable
from gela_agent.chat.replies import Answer, completion_in
from gela_core import InputError, PolicyFault

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30.0
_TRIES_IN_DOUBT = 4
_WARN_EVERY_S = 30.0
_log = logging.getLogger(__name__)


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
        try:
            reply = await endpoint.post(request)
        except Unreachable as error:
            raise unreachable(endpoint, str(error)) from None
        if reply.status >= 300:
            raise refusal(endpoint, reply.status, reply, has_frame(request["messages"]))
        completion = completion_in(reply.text) if reply.is_whole else None
        if completion is None:
            raise no_completion(endpoint, reply)
        answer = completion.answer
        self.paid_tokens += answer.tokens
        if completion.error_status:
            raise refusal(endpoint, completion.error_status, reply, has_frame(request["messages"]))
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
