"""An `Agent` that asks a language model for each action."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np

from gela_agent.chat.actions import action_in
from gela_agent.chat.fitting import Fitting
from gela_agent.chat.prompts import Message, Prompt, asking_again, quoted, user_message
from gela_agent.chat.replies import Answer
from gela_agent.chat.store import AnswerStore
from gela_core.errors import InputError, require_at_least, require_between
from gela_core.files import require_writable
from gela_envs.contracts.transcripts import Exchange, Transcript, Turn
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.wrappers.narration import Row, row_of

if TYPE_CHECKING:
    from gela_agent.chat.session import Session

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
        cache: A folder that keeps the answers for later evaluations. By default they are kept only for the
            evaluation under way. With "none", a stopped evaluation starts afresh.
        key_variable: The environment variable that holds this server's key. By default OpenAI gets OPENAI_API_KEY,
            and any other server gets no key.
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
        key_variable: str | None = None,
    ) -> None:
        from gela_agent.chat.client import ChatClient  # of an extra

        require_at_least(0, retries=retries, budget_tokens=budget_tokens)
        require_between(0.01, 24 * 3600, deadline_s=deadline_s)
        if not model:
            raise InputError("Name the model, as in chat:MODEL.")
        for name in ("messages", "model", "stream"):
            if name in (request or {}):
                raise InputError(f"The agent sets a request's `{name}` itself. Leave it out.")
        self.model = model
        self._prompt = Prompt(prompt)
        self._frames = frames
        self._retries = retries
        self._fitting = Fitting.of({**(request or {}), "model": model})
        self._client = ChatClient(endpoint, key_variable, deadline_s, budget_tokens)
        self.keeps_answers = cache != "none"
        self._cache = Path(cache).expanduser() if cache and self.keeps_answers else None
        if self._cache:
            require_writable(self._cache / "answer.json")
        self._evaluation_folder: Path | None = None  # for the answers, if there is no cache
        self._session: Session | None = None
        self._open = ExitStack()
        self._has_warned = False
        self._loop: Any = None

    @property
    def settings(self) -> tuple[object, ...]:
        """All that decides the actions, except the model's weights."""
        request = (self._client.endpoint.address, self._fitting.fields(), self._fitting.room)
        return *request, self._prompt.text, self._frames, self._retries

    @property
    def identity(self) -> tuple[object, ...]:
        """The settings and the store of answers. Episodes that were saved with another store may be another model's."""
        return *self.settings, self._opened_session().store.identity

    def keep_answers_in(self, folder: Path) -> None:
        """Name a folder for the coming evaluation's answers, unless there is a cache. The caller removes it."""
        self._evaluation_folder = folder if self.keeps_answers else None
        self._session = None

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
        """End an evaluation: drop its requests, connections and the answers in memory. Another call begins anew."""
        self._loop = None
        self._open.close()
        self._session = None
        self._evaluation_folder = None

    def _opened_session(self) -> "Session":
        from gela_agent.chat.session import Session  # of an extra

        if self._session is None:
            store = AnswerStore(self._cache or self._evaluation_folder, self._client.endpoint.address, self.model)
            self._session = Session(self._client, self._fitting, store)
        return self._session

    def _event_loop(self) -> Any:
        """Returns a loop in a thread of its own, since the caller's may have one already, as a notebook's has."""
        from anyio.from_thread import start_blocking_portal

        if self._loop is None:
            self._loop = loop = self._open.enter_context(start_blocking_portal())
            self._open.callback(loop.call, loop.stop, True)
            self._open.callback(loop.call, self._client.endpoint.close)
        return self._loop

    async def _turns(self, observation: Arrays, earlier: Sequence[list[Turn]]) -> list[Any]:
        """If one fails, the others are still waited for, since they are paid for and the cache should have them."""
        asked = (self._turn(row_of(observation, row), before) for row, before in enumerate(earlier))
        turns = await asyncio.gather(*asked, return_exceptions=True)
        for turn in turns:
            if isinstance(turn, BaseException):
                raise turn
        return turns

    async def _turn(self, observation: Row, earlier: list[Turn]) -> Turn:
        allowed = np.flatnonzero(observation["action_mask"]).tolist()
        rgb = observation.get("rgb") if self._frames else None
        prompt = self._prompt.filled(observation, earlier[-1].exchanges[-1].answer if earlier else "")
        messages = [user_message(prompt, rgb)]
        exchanges: list[Exchange] = []
        session = self._opened_session()
        blanks: list[tuple[list[Message], Answer]] = []
        for _ in range(1 + self._retries):
            try:
                answer = await session.ask(messages)
            except InputError as error:
                place = f"step {len(earlier) + 1} of {shorten(observation['text'], 70)!r}"
                raise InputError(f"{error} This was at {place}.") from None
            exchanges.append(Exchange(prompt, answer.text, answer.prompt_tokens, answer.answer_tokens))
            action = action_in(answer.text, answer.cut_short)
            if action is not None and action in allowed:
                for blank in blanks:
                    session.keep_blank(*blank)
                return Turn(action, True, exchanges, rgb is not None)
            if answer.is_blank:
                blanks.append((messages, answer))
            if answer.cut_short and self._fitting.has_own_limit and not self._has_warned:
                self._has_warned = True
                _log.warning("The limit in --request cut off an answer before it named an action.")
            prompt = asking_again(allowed)
            messages = [*messages, quoted(answer.text), user_message(prompt)]
        return Turn(STOP, False, exchanges, rgb is not None)
