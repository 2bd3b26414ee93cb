"""What a language model was asked and what it answered. It is kept in a file beside the result file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from gela_core import InputError
from gela_core.files import write_lines
from gela_core.reading import read_lines, require_version
from gela_envs.contracts.world import Ending

VERSION = 1
ENDING = ".chat.jsonl"
LIMITS = ("max_steps", "max_candidates", "max_objects")
_WHAT = "transcript of a language model"


class Exchange(msgspec.Struct, frozen=True):
    prompt: str  # after the first of a turn, only the message that asks again
    answer: str
    prompt_tokens: int  # as the server counts them; 0 if it does not
    answer_tokens: int


class Turn(msgspec.Struct, frozen=True):
    """The prompts and answers that led to one decision."""

    action: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    legal: bool  # if no answer named an action that is allowed, the agent stops
    exchanges: list[Exchange]
    frame: bool = False  # the colour frame went with the prompt


class Transcript(list[Turn]):
    """An episode's turns. If that is an agent's memory, the episode's `Trajectory` keeps it."""


class Usage(NamedTuple):
    """What a set of episodes took, whether the answers came from the server or from the cache."""

    steps: int
    answers: int
    illegal_answers: int  # those that named no legal action
    episodes_given_up: int  # they were stopped, since asking again did not help
    prompt_tokens: int
    answer_tokens: int

    @classmethod
    def of(cls, episodes: Iterable[list[Turn]]) -> "Usage":
        turns = [turn for each in episodes for turn in each]
        exchanges = [exchange for turn in turns for exchange in turn.exchanges]
        legal = sum(turn.legal for turn in turns)
        return cls(
            steps=len(turns),
            answers=len(exchanges),
            illegal_answers=len(exchanges) - legal,
            episodes_given_up=len(turns) - legal,
            prompt_tokens=sum(exchange.prompt_tokens for exchange in exchanges),
            answer_tokens=sum(exchange.answer_tokens for exchange in exchanges),
        )

    def __str__(self) -> str:
        tokens = f"They took {self.prompt_tokens:,} prompt tokens and {self.answer_tokens:,} answer tokens."
        return (
            f"Of {self.answers:,} answers in {self.steps:,} steps, {self.illegal_answers:,} named no legal action, and "
            f"{self.episodes_given_up:,} episodes were stopped for that. "
        ) + (tokens if self.prompt_tokens else "The server counted no tokens.")


class TranscriptHeader(msgspec.Struct, frozen=True):
    """A file's first line. Besides the model, it has the options that give the actions their numbers."""

    version: int
    model: str
    map_moves: bool
    max_steps: int | None = None
    max_candidates: int | None = None
    max_objects: int | None = None


class Conversation(msgspec.Struct, frozen=True):
    """One episode, as each later line of a file has it."""

    episode_id: str
    ending: Ending
    route: list[Any]
    turns: list[Turn]

    def led_to(self, route: list[Any]) -> bool:
        """Whether a result file's route is this one. Its rows may have fewer columns."""
        return len(route) == len(self.route) and all(
            theirs == (ours[: len(theirs)] if isinstance(ours, list) and isinstance(theirs, list) else ours)
            for ours, theirs in zip(self.route, route, strict=True)
        )


def transcript_path(results: Path) -> Path:
    return results.with_name(Path(results.name.removesuffix(".gz")).stem + ENDING)


def write_transcript(path: Path, header: TranscriptHeader, conversations: Iterable[Conversation]) -> None:
    write_lines(path, [header, *conversations])


def read_transcript(path: Path) -> tuple[TranscriptHeader, dict[str, Conversation]]:
    lines = read_lines(path, dict[str, Any], f"a {_WHAT}")
    number, first = next(lines, (1, {}))
    require_version(path, _WHAT, first.get("version"), VERSION)
    header = _as(TranscriptHeader, path, number, first)
    said = (_as(Conversation, path, at, record | {"episode_id": str(record.get("episode_id"))}) for at, record in lines)
    return header, {each.episode_id: each for each in said}


def _as(kind: Any, path: Path, number: int, record: dict[str, Any]) -> Any:
    try:
        return msgspec.convert(record, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}, line {number}: {error}. Mend it, or move the file away.") from None
