"""A language model's prompts and answers, from the transcript beside its result file."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gela_core.settings import without_none
from gela_envs import Attempt, World
from gela_envs.contracts.transcripts import LIMITS, Turn, Usage, read_transcript, transcript_path
from gela_envs.indoor.maps.world import with_map_moves

_ROOM = 20_000_000  # characters, for each source


class Chat(NamedTuple):
    model: str
    turns: Mapping[str, list[Turn]]  # by episode id

    def summary(self, episode_ids: Iterable[str]) -> str:
        return f"the language model {self.model}. {Usage.of(self.turns[name] for name in episode_ids)}"


def with_transcript(results: Path, world: World, attempts: list[Attempt]) -> tuple[World, list[Attempt], Chat | None]:
    """A transcript also tells what a result file does not: each action, and how each episode ended."""
    if not (path := transcript_path(results)).is_file():
        return world, attempts, None
    header, said = read_transcript(path)
    if not all(each.episode_id in said and said[each.episode_id].led_to(each.route) for each in attempts):
        logging.getLogger(__name__).warning("%s has other routes than %s, so it is left out.", path, results)
        return world, attempts, None
    options = world.options.changed(**without_none({name: getattr(header, name) for name in LIMITS}))
    told = [
        each._replace(ending=own.ending, actions=[turn.action for turn in own.turns])
        for each in attempts
        for own in [said[each.episode_id]]
    ]
    chat = Chat(header.model, {name: each.turns for name, each in said.items()})
    return (with_map_moves(options) if header.map_moves else options).listing(), told, chat


def add_turns(chat: Chat, records: Mapping[str, dict[str, Any]]) -> None:
    """Give each decided step its turn, in as many of the first episodes as fit."""
    room = _ROOM
    for name, record in records.items():
        size = sum(len(each.prompt) + len(each.answer) for turn in chat.turns[name] for each in turn.exchanges)
        record["chat"] = size <= room or "named" in record
        if record["chat"]:
            room -= size
            decided = (step for step in record["steps"] if "passing" not in step)
            for step, turn in zip(decided, chat.turns[name], strict=False):
                step["turn"] = turn
