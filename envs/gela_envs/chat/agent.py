"""An `Agent` that asks a language model for each action."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from gela_core import InputError
from gela_core.cache import cache_root
from gela_core.errors import require_at_least, require_between
from gela_core.settings import without_none
from gela_envs.chat.prompts import Prompt, action_in, asking_again, assistant_message, user_message
from gela_envs.narration import Row, row_of
from gela_envs.transcripts import Exchange, Transcript, Turn
from gela_envs.world import STOP, Arrays

_USUAL_REQUEST = {"temperature": 0, "max_tokens": 256}
_log = logging.getLogger(__name__)


class ChatAgent:
    """A language model behind any OpenAI-compatible server. Give it to `evaluate`. It needs the `chat` extra.

    Each step is a conversation of its own, and the steps of all running episodes are asked at once.

    Args:
        model: As the server names it.
        endpoint: The server's URL, which usually ends in /v1.
        prompt: A template file. By default, the built-in one.
        request: More fields for each request, such as `temperature`. None removes one.
        frames: Send the colour frame with the prompt, if the world has one.
        retries: How often an answer that names no legal action is asked for again, before the agent stops.
        budget_tokens: Send nothing more once the server has counted so many. Cached answers are free.
        deadline_s: For each answer, with all waits for a rate limit or a failing server.
        cache: A folder for the answers, or "none". By default, one in gela-nav's cache.
        key_variable: The environment variable that holds the key.
    """

    def __init__(
        self,
        model: str,
        endpoint: str,
        *,
        prompt: str | Path | None = None,
        request: Mapping[str, Any] | None = None,
        frames: bool = True,
        retries: int = 2,
        budget_tokens: int | None = None,
        deadline_s: float = 300.0,
        cache: str | Path | None = None,
        key_variable: str = "OPENAI_API_KEY",
    ) -> None:
        from gela_envs.chat.client import ChatClient  # of an extra

        require_at_least(0, retries=retries, budget_tokens=budget_tokens)
        require_between(0.01, 24 * 3600, deadline_s=deadline_s)
        if not model:
            raise InputError("Name the model, as in chat:MODEL.")
        if own := {"model", "messages", "stream"} & {*(request or ())}:
            raise InputError(f"The agent sets a request's `{min(own)}` itself. Leave it out.")
        self.model, self._prompt, self._frames, self._retries = model, Prompt(prompt), frames, retries
        self._request = without_none({**_USUAL_REQUEST, **(request or {}), "model": model})
        self.identity = (
            endpoint.rstrip("/"),
            self._request,
            self._prompt.text,
            frames,
            retries,
        )  # it decides the actions
        folder = None if cache == "none" else Path(cache or cache_root() / "answers").expanduser()
        self._client = ChatClient(endpoint, key_variable, folder, deadline_s, budget_tokens)
        self._open, self._warned = ExitStack(), False
        self._loop: Any = None

    @property
    def paid_tokens(self) -> int:
        """The tokens that the server has counted for this agent. Cached answers add none."""
        return self._client.paid_tokens

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        """Ask for each episode's action, which gets the only finite logit. A memory is the turns so far."""
        earlier = [memory or [] for memory in memories]
        turns = self._event_loop().call(self._turns, observation, earlier)
        logits = np.full(observation["action_mask"].shape, -np.inf)
        logits[np.arange(len(turns)), [turn.action for turn in turns]] = 0
        return logits, [Transcript([*before, turn]) for before, turn in zip(earlier, turns, strict=True)]

    def close(self) -> None:
        """Drop the requests under way, and the connections. Another call would open new ones."""
        self._loop = None
        self._open.close()

    def _event_loop(self) -> Any:
        """In a thread of its own, since the caller's may have a loop already, as a notebook's has."""
        from anyio.from_thread import start_blocking_portal

        if self._loop is None:
            self._loop = loop = self._open.enter_context(start_blocking_portal())
            self._open.callback(loop.call, loop.stop, True)
            self._open.callback(loop.call, self._client.close)
        return self._loop

    async def _turns(self, observation: Arrays, earlier: Sequence[list[Turn]]) -> list[Any]:
        """If one fails, the others are still waited for, since they are paid for and the cache should have them."""
        asked = (self._turn(row_of(observation, row), before) for row, before in enumerate(earlier))
        turns = await asyncio.gather(*asked, return_exceptions=True)
        for fault in (each for each in turns if isinstance(each, BaseException)):
            raise fault
        return turns

    async def _turn(self, observation: Row, earlier: list[Turn]) -> Turn:
        allowed = np.flatnonzero(observation["action_mask"]).tolist()
        rgb = observation.get("rgb") if self._frames else None
        prompt = self._prompt.filled(observation, earlier[-1].exchanges[-1].answer if earlier else "")
        messages, exchanges = [user_message(prompt, rgb)], list[Exchange]()
        for _ in range(1 + self._retries):
            try:
                answer = await self._client.ask(self._request | {"messages": messages})
            except InputError as error:
                place = f"step {len(earlier) + 1} of {shorten(observation['text'], 70)!r}"
                raise InputError(f"{error} This was at {place}.") from None
            exchanges.append(Exchange(prompt, answer.text, answer.prompt_tokens, answer.answer_tokens))
            if (action := action_in(answer.text, answer.cut_short)) is not None and action in allowed:
                return Turn(action, True, exchanges, rgb is not None)
            if answer.cut_short and not self._warned:
                self._warned = True
                _log.warning("An answer was cut off before it named an action. --request can raise `max_tokens`.")
            prompt = asking_again(allowed)
            messages = [*messages, assistant_message(answer.text), user_message(prompt)]
        return Turn(STOP, False, exchanges, rgb is not None)
