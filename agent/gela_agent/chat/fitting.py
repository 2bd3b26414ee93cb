"""Fitting the request's defaults to a model, which may refuse them or need more room for its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from gela_agent.chat.actions import action_in, without_thinking
from gela_agent.chat.replies import Answer
from gela_core.settings import without_none

ROOMS = (256, 1024, 4096, 16384, 32768)  # tokens; starting small keeps a model that never ends its answer cheap
_LONG_ANSWER_TOKENS = 1000
_LIMITS = ("max_tokens", "max_completion_tokens")
_SERVERS_USUAL_TEMPERATURE = 1


@dataclass(frozen=True)
class Fitting:
    """The fields of a request beside its messages. What the user has set is sent as it is."""

    own: Mapping[str, Any]
    room: int | None = ROOMS[0]  # None leaves the limit to the server
    sends_temperature: bool = True

    @classmethod
    def of(cls, own: Mapping[str, Any]) -> Self:
        return cls(own, room=None) if own.keys() & set(_LIMITS) else cls(own)

    @property
    def has_own_limit(self) -> bool:
        return any(self.own.get(name) is not None for name in _LIMITS)

    def fields(self) -> dict[str, Any]:
        fields = {"temperature": 0, "max_tokens": self.room, **self.own}
        if not self.sends_temperature:
            del fields["temperature"]
        return without_none(fields)

    def after_refusal(self, reason: str) -> Self | None:
        """Return a fitting without the default that the server may object to, or None if there is no such default."""
        if self.room and any(name in reason for name in _LIMITS):
            return replace(self, room=None)
        is_optional = self.own.get("temperature", _SERVERS_USUAL_TEMPERATURE) == _SERVERS_USUAL_TEMPERATURE
        if self.sends_temperature and is_optional and "temperature" in reason:
            return replace(self, sends_temperature=False)
        if reason and self.room and self.room > ROOMS[0]:  # servers have many ways to say that it is too much
            return replace(self, room=None)
        return None

    def checked(self, answer: Answer) -> Answer:
        """Return the answer, as cut off if it has filled its room. Not every server says so."""
        is_full = self.room is not None and answer.answer_tokens in (self.room - 1, self.room)
        return msgspec.structs.replace(answer, cut_short=answer.cut_short or is_full)

    def after_answer(self, answer: Answer) -> Self | None:
        """Return a fitting with more room if the answer was cut off and more may finish it, or else None."""
        if not answer.cut_short or self.room is None or self.room == ROOMS[-1]:
            return None
        is_past_thinking = bool(without_thinking(answer.text).strip())  # thoughts may circle, and still come to an end
        if _has_decided(answer) or (_is_stuck(answer) and is_past_thinking):
            return None
        return replace(self, room=ROOMS[ROOMS.index(self.room) + 1])

    def joined(self, other: "Fitting") -> Self:
        """Return a fitting that has learnt what either has, since requests that run at once end in any order."""
        room = max(self.room, other.room) if self.room and other.room else None
        return replace(self, room=room, sends_temperature=self.sends_temperature and other.sends_temperature)

    def lacked_room(self, answer: Answer) -> bool:
        """Return whether the server cut an answer off, where neither the user's limit nor the model is to blame."""
        if not answer.cut_short or self.has_own_limit:
            return False
        return not (_is_stuck(answer) or _has_decided(answer))


def _is_stuck(cut_off: Answer) -> bool:
    return cut_off.loops and cut_off.answer_tokens >= _LONG_ANSWER_TOKENS


def _has_decided(cut_off: Answer) -> bool:
    """Return whether it has named its action, and only repeats itself since."""
    return cut_off.loops and action_in(cut_off.text, cut_short=True) is not None
