"""Getting an answer from a server, within a deadline and a budget."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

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
    """It tries again after faults that may pass, and counts what is paid. Its coroutines must share one event loop."""

    def __init__(self, address: str, key_variable: str | None, deadline_s: float, budget_tokens: int | None) -> None:
        self.endpoint = Endpoint(address, key_variable)
        self.paid_tokens = 0
        self._deadline_s, self._budget = deadline_s, budget_tokens
        self._has_answered = False
        self._counts_tokens = True
        self._warned_at = -_WARN_EVERY_S

    async def ask(self, request: dict[str, Any]) -> Answer:
        ends, cause = time.monotonic() + self._deadline_s, "It was silent."
        with suppress(TimeoutError):
            async with asyncio.timeout(self._deadline_s):
                for tries in count(1):
                    self._require_budget()
                    try:
                        return await self._once(request)
                    except Passing as fault:
                        self._require_hope(fault, tries)
                        cause, wait_s = fault.cause, _wait_s(fault.retry_after, tries)
                    if time.monotonic() + wait_s > ends:
                        break
                    if tries > 1 or wait_s > _FIRST_WAIT_S:  # a server often closes an idle connection as it is used
                        self._warn(cause)
                    await asyncio.sleep(wait_s)
        raise PolicyFault(
            f"{self.endpoint.address} gives no answer within {self._deadline_s:g} s. {cause} Lower --agents, raise "
            "--deadline-s, or limit `max_tokens` with --request."
        )

    async def _once(self, request: dict[str, Any]) -> Answer:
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
        text, model = endpoint.without_key(answer.text), endpoint.without_key(answer.model)
        return msgspec.structs.replace(answer, text=text, model=model)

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

    def _warn(self, cause: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_EVERY_S:
            self._warned_at = time.monotonic()
            _log.warning("Waiting for %s. %s", self.endpoint.address, cause)


def _wait_s(retry_after: str, tries: int) -> float:
    """Twice as long each time, with jitter so that episodes do not all come back at once; or as long as it asks."""
    usual = min(_FIRST_WAIT_S * 2 ** min(tries - 1, 10), _LONGEST_WAIT_S) * random.uniform(0.5, 1)
    with suppress(ValueError):
        return max(usual, float(retry_after))
    return usual
