"""Reading a server's reply, of which the `openai` client checks nothing."""

from typing import Annotated, Any

import msgspec

VERSION = 1  # of a cached answer
_SERVER_ERROR = 500
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class Answer(msgspec.Struct):
    """Also a file of the cache."""

    text: str
    prompt_tokens: int
    answer_tokens: int
    cut_short: bool
    version: int = VERSION


class _Part(msgspec.Struct):
    text: str = ""  # a part that holds thinking has none


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None
    error: Any = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None


def answer_or_status(reply: bytes) -> Answer | int | None:
    """A gateway sends its provider's error as a success, with the true status inside. None is no completion at all."""
    try:
        completion = msgspec.json.decode(reply, type=_Completion)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    choice, usage = next(iter(completion.choices), None), completion.usage or _Usage()
    error = completion.error or (choice and (choice.error or choice.finish_reason == "error"))
    if isinstance(error, dict) and isinstance(error.get("code"), int):
        return error["code"]
    if choice is None or error:
        return _SERVER_ERROR if choice else None
    content = choice.message.content or ""
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    return Answer(text, usage.prompt_tokens or 0, usage.completion_tokens or 0, choice.finish_reason == "length")
