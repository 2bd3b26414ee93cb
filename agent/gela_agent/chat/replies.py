"""Reading the body of a server's reply."""

import json
import re
from typing import Annotated, Any, NamedTuple

import msgspec

VERSION = 2  # of a stored answer
_SERVER_ERROR = 500
_OUT_OF_ROOM = ("length", "max_tokens", "model_length")
_REFRAIN_CHARACTERS, _REFRAIN_TIMES = 60, 3
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class Answer(msgspec.Struct, frozen=True):
    """What a model said to one request. It is also a file of the cache."""

    text: str
    prompt_tokens: int
    answer_tokens: int  # with its thinking
    cut_short: bool
    cached_tokens: int = 0  # of the prompt; some servers leave them out of `prompt_tokens`
    model: str = ""  # as the reply names it
    withheld: bool = False  # the reply had no text at all, as when a filter has taken it
    loops: bool = False  # it ends by saying the same over and over
    version: int = VERSION

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.answer_tokens

    @property
    def is_blank(self) -> bool:
        return not self.text.strip()


class Completion(NamedTuple):
    answer: Answer
    error_status: int | None  # a gateway sends its provider's error as a success, with the true status inside


class _Part(msgspec.Struct):
    type: str = "text"
    text: str | None = None


class _ChatMessage(msgspec.Struct):
    content: str | list[_Part] | None = None
    reasoning_content: Any = None
    reasoning: Any = None


class _Choice(msgspec.Struct):
    message: _ChatMessage | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(msgspec.Struct):
    cached_tokens: _Count | None = None
    reasoning_tokens: _Count | None = None


class _TokenCounts(msgspec.Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None

    def of_answer(self) -> int:
        """Return the largest count that the reply supports, since thinking may show in only one of them."""
        beyond_prompt = (self.total_tokens or 0) - (self.prompt_tokens or 0)
        thinking = (self.completion_tokens_details or _Details()).reasoning_tokens or 0
        return max(self.completion_tokens or 0, beyond_prompt, thinking)

    def cached(self) -> int:
        detailed = (self.prompt_tokens_details or _Details()).cached_tokens or 0
        apart = (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        return max(detailed, apart)


class _Body(msgspec.Struct):
    object: str | None = None
    model: str | None = None
    choices: list[_Choice | None] | None = None
    usage: _TokenCounts | None = None
    error: Any = None


def completion_in(reply: str) -> Completion | None:
    """Return None if it is no chat completion. One whose choices are missing is an answer that was withheld."""
    try:
        body = msgspec.convert(json.loads(reply), _Body, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None
    choice = (body.choices[0] if body.choices else None) or _Choice()
    error_status = _error_status(body, choice)
    if not (body.choices or body.usage or body.object == "chat.completion" or error_status):
        return None
    usage = body.usage or _TokenCounts()
    message = choice.message or _ChatMessage()
    text = _encodable(_text_of(message.content))
    cut_short = (choice.finish_reason or "").lower() in _OUT_OF_ROOM
    last_words = text or message.reasoning_content or message.reasoning
    answer = Answer(
        text=text,
        prompt_tokens=usage.prompt_tokens or 0,
        answer_tokens=usage.of_answer(),
        cut_short=cut_short,
        cached_tokens=usage.cached(),
        model=_encodable(body.model or ""),
        withheld=message.content is None,
        loops=isinstance(last_words, str) and _repeats_itself(last_words),
    )
    return Completion(answer, error_status)


def _error_status(body: _Body, choice: _Choice) -> int | None:
    error = body.error or choice.error
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and code > 0:
        return code
    failed = error or choice.finish_reason == "error"
    return _SERVER_ERROR if failed and (body.choices or body.usage or body.object) else None


def _text_of(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type not in ("thinking", "reasoning"))
    return content or ""


def _repeats_itself(text: str) -> bool:
    """A small model often says the same until it is cut off, perhaps with rising numbers, however much room it has."""
    words = re.sub("[0-9]+", "", text)
    refrain = words[-_REFRAIN_CHARACTERS:]
    return bool(refrain) and words.count(refrain) >= _REFRAIN_TIMES


def _encodable(text: str) -> str:
    """JSON may hold half of a surrogate pair, which no file can."""
    return text.encode(errors="replace").decode()
