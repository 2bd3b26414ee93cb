"""One evaluation's questions: each is paid for once, and its answer is checked before it counts."""

import asyncio
import logging
from dataclasses import replace
from weakref import WeakValueDictionary

from gela_agent.chat.client import BadRequest, ChatClient
from gela_agent.chat.cut_prompts import PromptCounts, padded, shows_cut, words_in
from gela_agent.chat.fitting import Fitting
from gela_agent.chat.prompts import Message
from gela_agent.chat.replies import Answer
from gela_agent.chat.store import AnswerStore
from gela_agent.migrations.answers import is_reusable
from gela_core import InputError

_LARGER_CONTEXT = "Give the server a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
_log = logging.getLogger(__name__)


class Session:
    """Answers are stored under the request as the user gave it, however it had to be fitted to the model."""

    def __init__(self, client: ChatClient, fitting: Fitting, store: AnswerStore) -> None:
        self.store = store
        self._client = client
        self._given = fitting
        self._fitting = fitting  # the last that worked
        self._counts = PromptCounts()
        self._is_cut_at: dict[int, bool] = {}  # for each count that was suspect
        self._probing = asyncio.Lock()
        self._asking = WeakValueDictionary[str, asyncio.Lock]()

    async def ask(self, messages: list[Message]) -> Answer:
        name = self._name_of(messages)
        async with self._asking.setdefault(name, asyncio.Lock()):  # two episodes may have the same prompt
            answer = self.store.find(name)
            if answer and is_reusable(answer, self._given.has_own_limit, self._counts.is_suspect(messages, answer)):
                self.store.require_same_model(answer)
            else:
                answer = await self._paid_for(name, messages)
            self._counts.note(name, messages, answer)
            return answer

    def keep_blank(self, messages: list[Message], answer: Answer) -> None:
        """Store an empty answer once a later try has made up for it, so that the same tries are repeated for free."""
        if not answer.withheld:
            self.store.keep(self._name_of(messages), answer)

    def _name_of(self, messages: list[Message]) -> str:
        return self.store.name_of(self._given.fields() | {"messages": messages})

    async def _paid_for(self, name: str, messages: list[Message]) -> Answer:
        answer = await self._fitted(messages)
        self.store.require_same_model(answer)
        await self._require_whole_prompt(name, messages, answer)
        if self._given.lacked_room(answer):
            raise InputError(
                f"{self._client.endpoint.address} cut an answer off after {answer.answer_tokens:,} tokens, so a score "
                f"would not be the model's. {_LARGER_CONTEXT}, or a higher limit for answers. To score it under a "
                """limit on purpose, set one: --request '{"max_tokens": 256}'."""
            )
        if not answer.is_blank or answer.cut_short:
            self.store.keep(name, answer)
        return answer

    async def _fitted(self, messages: list[Message]) -> Answer:
        fitting = self._fitting
        while True:  # each round drops a field or takes the next room, of which there are few
            try:
                answer = fitting.checked(await self._client.ask(fitting.fields() | {"messages": messages}))
            except BadRequest as error:
                simpler = fitting.after_refusal(error.reason)
                if simpler is None:
                    raise
                fitting = simpler
                continue
            roomier = fitting.after_answer(answer)
            if roomier is None:
                break
            fitting = roomier
        self._adopt(fitting, answer)
        return answer

    def _adopt(self, fitting: Fitting, answer: Answer) -> None:
        if self._fitting.sends_temperature and not fitting.sends_temperature:
            _log.warning("The model refuses to have its temperature set, so it answers at its own.")
        if answer.cut_short:  # more room did not help, and would make every such answer dear
            fitting = replace(fitting, room=self._fitting.room)
        self._fitting = self._fitting.joined(fitting)

    async def _require_whole_prompt(self, name: str, messages: list[Message], answer: Answer) -> None:
        count = answer.prompt_tokens
        async with self._probing:
            if count not in self._is_cut_at and self._counts.is_suspect(messages, answer):
                self._is_cut_at[count] = await self._is_cut(name, messages, answer)
        if self._is_cut_at.get(count):
            self.store.withdraw(self._counts.names_with(count))
            raise InputError(
                f"{self._client.endpoint.address} has cut a prompt short: it counted {count:,} tokens for "
                f"{words_in(messages):,} words, and no more for a longer one. {_LARGER_CONTEXT}, or shorten --prompt, "
                "and run it again."
            )

    async def _is_cut(self, name: str, messages: list[Message], answer: Answer) -> bool:
        try:
            to_padded = await self._client.ask(self._fitting.fields() | {"messages": padded(name, messages)})
        except BadRequest:  # it refuses what is too long, and so cuts nothing
            return False
        return shows_cut(answer, to_padded)
