"""From a text observation to a chat message, and from an answer back to an action."""

import re
from pathlib import Path
from string import Template
from typing import Any, TypeVar

import numpy as np

from gela_core import InputError
from gela_core.reading import text_lines
from gela_envs.narration import Row
from gela_envs.options import WorldOptions
from gela_envs.text import NO_WORDS
from gela_envs.world import STOP, World

Message = dict[str, Any]
Options = TypeVar("Options", bound=WorldOptions)
FIELDS = ("instruction", "history", "surroundings", "choices", "previous_answer")
_USUAL = Path(__file__).with_name("prompt.txt")
_LIMIT_BYTES = 10**6
_DRESSING = r"""[ \t*_`"'\[(<#{>]*"""  # Markdown, JSON or brackets
_STOP = r"stop(?=(?: here)?[^\w\n]*$)"
_NUMBER = r"[0-9]{1,6}(?![0-9]|[.,][0-9]| ?(?:°|(?:m|met(?:er|re)s?|degrees?)\b))"  # no distance or angle
_CHOICE = rf"({_STOP}|{_NUMBER})"
_LABEL = rf"action{_DRESSING}[:=]{_DRESSING}(?:\s+(?![0-9]+[.)] \w))?{_DRESSING}{_CHOICE}"  # not a numbered list
_ON_ITS_OWN = re.compile(rf'(?:^{_DRESSING}|"){_LABEL}', re.IGNORECASE | re.MULTILINE)
_IN_A_SENTENCE = re.compile(_LABEL, re.IGNORECASE | re.MULTILINE)
_BARE = re.compile(rf"{_DRESSING}(?:action )?{_CHOICE}(?:(?: here)?\W*|:[^\n]*)", re.IGNORECASE)


class Prompt:
    """A text in which `$instruction` and the other `FIELDS` stand for parts of an observation."""

    def __init__(self, path: str | Path | None = None) -> None:
        path = Path(path or _USUAL)
        self.text = "\n".join(line for _, line in text_lines(path, "a prompt template", _LIMIT_BYTES)).strip()
        template, names = Template(self.text), ", ".join(f"${name}" for name in FIELDS)
        if not template.is_valid():
            raise InputError(f"{path} has a $ that begins no name. Write $$ for a dollar sign.")
        if unknown := set(template.get_identifiers()) - {*FIELDS}:
            raise InputError(f"{path} has ${min(unknown)}, but a prompt has only {names}. Write $$ for a dollar sign.")
        if not template.get_identifiers():
            raise InputError(f"{path} would be the same prompt at every step. Put in some of {names}.")

    def filled(self, observation: Row, previous_answer: str) -> str:
        told = {name: str(observation.get(name, "")) for name in ("history", "surroundings", "choices")}
        return Template(self.text).substitute(told, instruction=observation["text"], previous_answer=previous_answer)


def user_message(text: str, rgb: np.ndarray | None = None) -> Message:
    if rgb is None:
        return {"role": "user", "content": text}
    from gela_envs.pictures.panels import as_data_uri  # OpenCV is slow to import

    frame = {"type": "image_url", "image_url": {"url": as_data_uri(rgb)}}
    return {"role": "user", "content": [frame, {"type": "text", "text": text}]}


def assistant_message(text: str) -> Message:
    return {"role": "assistant", "content": text}


def answer_for(action: int) -> str:
    return f"Action: {action}"


def action_in(answer: str, cut_short: bool = False) -> int | None:
    """The number after the last "Action:" that begins a line or is a JSON key. Failing that, after the last one in a
    sentence; or an answer that is only a number, or one line of the choices. "stop" counts as 0.

    Thinking is passed over. An answer that was cut short may still be thinking aloud, so only the first form counts.
    """
    said = answer.rpartition("</think>")[2].partition("<think>")[0]
    found = _ON_ITS_OWN.findall(said.rstrip("0123456789") if cut_short else said)
    if not (found or cut_short):
        found = _IN_A_SENTENCE.findall(said) or ([bare[1]] if (bare := _BARE.fullmatch(said.strip())) else [])
    return next((int(each) if each.isdigit() else STOP for each in reversed(found)), None)


def asking_again(allowed: list[int]) -> str:
    numbers = ", ".join(map(str, allowed))
    return f'That names none of your choices. Write only "Action:" and one of these numbers: {numbers}.'


def in_words(options: Options) -> Options:
    """With text observations, and without the features and the tokenizer that they make needless."""
    return options.changed(observation="text", tokenizer=NO_WORDS, features="none", mix_features=None)


def require_words(world: World) -> None:
    if not {"text", "choices"} <= world.observation_space.keys():
        raise InputError(
            f"The task {world.options.task.name} has no text observations, which a language model needs. "
            'Add the strings "text" and "choices" to what its world observes.'
        )
