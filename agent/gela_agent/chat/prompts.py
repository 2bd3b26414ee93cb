"""From a text observation to a chat message."""

from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any, TypeVar

import numpy as np

from gela_agent.chat.actions import answer_for, without_thinking
from gela_core import InputError
from gela_core.reading import text_lines
from gela_envs import Trajectory, World, WorldOptions
from gela_envs.language.vocabulary import NO_WORDS
from gela_envs.wrappers.narration import Row, row_of

Message = dict[str, Any]
Options = TypeVar("Options", bound=WorldOptions)
FIELDS = ("instruction", "history", "surroundings", "choices", "previous_answer")
_USUAL = Path(__file__).with_name("prompt.txt")
_LIMIT_BYTES = 10**6
_LONGEST_QUOTE = 2000  # characters


class Prompt:
    """A text in which `$instruction` and the other `FIELDS` stand for parts of an observation."""

    def __init__(self, path: str | Path | None = None) -> None:
        path = Path(path or _USUAL)
        self.text = "\n".join(line for _, line in text_lines(path, "a prompt template", _LIMIT_BYTES)).strip()
        template = Template(self.text)
        names = ", ".join(f"${name}" for name in FIELDS)
        if not template.is_valid():
            raise InputError(f"{path} has a $ that begins no name. Write $$ for a dollar sign.")
        if unknown := set(template.get_identifiers()) - {*FIELDS}:
            raise InputError(f"{path} has ${min(unknown)}, but a prompt has only {names}. Write $$ for a dollar sign.")
        if not template.get_identifiers():
            raise InputError(f"{path} would be the same prompt at every step. Put in some of {names}.")

    def filled(self, observation: Row, previous_answer: str) -> str:
        told = {name: str(observation.get(name, "")) for name in ("history", "surroundings", "choices")}
        return Template(self.text).substitute(told, instruction=observation["text"], previous_answer=previous_answer)


def conversations(episode: Trajectory, prompt: Prompt, frames: bool) -> Iterator[dict[str, list[Message]]]:
    """Yield a conversation to fine-tune on for each step, with the very prompt that a `ChatAgent` would get there."""
    answer = ""
    for step, action in enumerate(episode.actions.tolist()):
        observation = row_of(episode.observations, step)
        question = user_message(prompt.filled(observation, answer), observation.get("rgb") if frames else None)
        answer = answer_for(action)
        yield {"messages": [question, assistant_message(answer)]}


def user_message(text: str, rgb: np.ndarray | None = None) -> Message:
    if rgb is None:
        return {"role": "user", "content": text}
    from gela_envs.pictures.panels import as_data_uri  # OpenCV is slow to import

    frame = {"type": "image_url", "image_url": {"url": as_data_uri(rgb)}}
    return {"role": "user", "content": [frame, {"type": "text", "text": text}]}


def assistant_message(text: str) -> Message:
    return {"role": "assistant", "content": text}


def quoted(answer: str) -> Message:
    """Return an answer as the next try shows it: not empty, which servers refuse, nor so long as to fill a context."""
    said = without_thinking(answer)[-_LONGEST_QUOTE:]
    return assistant_message(said if said.strip() else "(no answer)")


def text_in(messages: list[Message]) -> str:
    """Return all that the messages say, without their frames."""
    contents = (message["content"] for message in messages)
    return "\n".join(content if isinstance(content, str) else content[-1]["text"] for content in contents)


def has_frame(messages: list[Message]) -> bool:
    return not isinstance(messages[0]["content"], str)


def asking_again(allowed: list[int]) -> str:
    numbers = ", ".join(map(str, allowed))
    return f'That names none of your choices. Write only "Action:" and one of these numbers: {numbers}.'


def in_words(options: Options) -> Options:
    """Return the options with text observations, and without the features and the tokenizer that those replace."""
    return options.changed(observation="text", tokenizer=NO_WORDS, features="none", mix_features=None)


def require_words(world: World) -> None:
    if not {"text", "choices"} <= world.observation_space.keys():
        raise InputError(
            f"The task {world.options.task.name} has no text observations, which a language model needs. "
            'Add the strings "text" and "choices" to what its world observes.'
        )
