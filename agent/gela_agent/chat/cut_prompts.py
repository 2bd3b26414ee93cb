"""Noticing, from its token counts, that a server cuts prompts down to its context without saying so, as Ollama does.

A low count alone proves nothing: some servers leave out what they had cached, and some give one made-up count for
everything. So a count only raises a suspicion. The prompt is then sent again with more words before it, which no cache
has seen. If the count does not grow, the server cuts.
"""

import math

from gela_agent.chat.prompts import Message, text_in, user_message
from gela_agent.chat.replies import Answer

_FEWEST_TOKENS_A_WORD = 0.75  # until the server's own rate is known; tokenizers need 1 or more
_SHARE_OF_RATE = 0.7  # a prompt with less than this share of the lowest rate so far may have lost a part
_SMALLEST_CONTEXT = 64
_LARGE_COUNT = 500  # made-up counts are smaller
_ENOUGH_SIGNS = 3
_PADDING_WORDS = 64


class PromptCounts:
    """The token counts of one evaluation's prompts."""

    def __init__(self) -> None:
        self._lowest_rate: float | None = None  # tokens a word
        self._words_by_count: dict[int, dict[str, int]] = {}  # of each request, by its name
        self._highest = 0

    def note(self, name: str, messages: list[Message], answer: Answer) -> None:
        if answer.prompt_tokens:
            rate = _rate(messages, answer)
            self._lowest_rate = min(rate, self._lowest_rate or rate)
            self._words_by_count.setdefault(answer.prompt_tokens, {})[name] = words_in(messages)
            self._highest = max(self._highest, answer.prompt_tokens)

    def names_with(self, count: int) -> list[str]:
        return list(self._words_by_count.get(count, ()))

    def is_suspect(self, messages: list[Message], answer: Answer) -> bool:
        """Return whether the count is too low for its prompt, or looks like a ceiling."""
        count = answer.prompt_tokens
        if not count:
            return False
        is_context_size = _is_context_size(count)
        counts_vary = len(self._words_by_count.keys() | {count}) >= 3
        rate = _rate(messages, answer)
        is_large = count >= _LARGE_COUNT
        if not (counts_vary or is_context_size or (is_large and rate < 1)):
            return False
        if rate < self._credible_rate():
            return True
        if count < self._highest:
            return False
        # Each length of prompt that has got this highest count is a sign of a ceiling.
        lengths = {words_in(messages), *self._words_by_count.get(count, {}).values()}
        signs = len(lengths) + is_context_size + is_large
        return signs >= _ENOUGH_SIGNS

    def _credible_rate(self) -> float:
        if self._lowest_rate is None:
            return _FEWEST_TOKENS_A_WORD
        return min(1, _SHARE_OF_RATE * self._lowest_rate)


def padded(name: str, messages: list[Message]) -> list[Message]:
    """Return the messages with more words at their start. The request's name makes those words new to the server."""
    first, *later = messages
    padding = f"{name[:8]}{' and' * _PADDING_WORDS}\n"
    longer = user_message(padding + text_in([first]))
    if not isinstance(first["content"], str):
        *frames, words = first["content"]
        longer["content"] = [*frames, words | {"text": longer["content"]}]
    return [longer, *later]


def shows_cut(answer: Answer, to_padded: Answer) -> bool:
    return 0 < to_padded.prompt_tokens < answer.prompt_tokens + _PADDING_WORDS // 2


def words_in(messages: list[Message]) -> int:
    return len(text_in(messages).split())


def _rate(messages: list[Message], answer: Answer) -> float:
    return (answer.prompt_tokens + answer.cached_tokens) / max(1, words_in(messages))


def _is_context_size(count: int) -> bool:
    """A context is a power of two or a round number. A server keeps about that many tokens, or half as many."""
    if count >= 2000 and (count % 500 <= 3 or count % 512 <= 3):
        return True
    power_of_two = 2 ** round(math.log2(count))
    return power_of_two >= _SMALLEST_CONTEXT and abs(count - power_of_two) <= min(power_of_two // 128, 8)
