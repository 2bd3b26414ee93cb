"""Finding the action that an answer names, in a time that is proportional to the answer's length.

Every open-ended repeat in these patterns is possessive (`*+`), so that none is ever tried again with a shorter run.
"""

import re

from gela_envs.contracts.world import STOP

_THINKING_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
_END_OF_THINKING = {
    **{f"<{tag}>": f"</{tag}>" for tag in _THINKING_TAGS},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final",
}
_THINKING_MARKS = (*_END_OF_THINKING, *_END_OF_THINKING.values())
_THINKING_MARK = re.compile("|".join(map(re.escape, _THINKING_MARKS)), re.IGNORECASE | re.ASCII)

_LATEX_STYLE = re.compile(r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,200}+)\}")
_BOXES = (
    re.compile(r"\\(?:boxed|fbox) ?\{([^{}]{0,200}+)\}"),
    re.compile(r"<\|begin_of_box\|>([^<]{0,200}+)<\|end_of_box\|>"),
    re.compile(r"<(?:answer|action)>([^<]{0,200}+)</(?:answer|action)>", re.IGNORECASE),
)
_OTHER_MARK = re.compile(r"<\|\w{1,40}+\|>|</?answer>", re.IGNORECASE)

_DRESSING = r"""[ \t*_`"'\[(<#{>$\\]*+"""  # Markdown, JSON, LaTeX or brackets
_STOP = r"stop(?=(?: here)?[^\w\n]*+$)"
_NUMBER = r"[0-9]{1,6}(?![0-9]|[.,][0-9]| ?(?:[°^]|(?:m|met(?:er|re)s?|degrees?)\b))"  # no distance or angle
_CHOICE = rf"({_STOP}|{_NUMBER})"
_LATER_LINE = r"\s++(?![0-9]++[.)] \w)"  # not a numbered list
_LABEL = rf"action{_DRESSING}[:=\uff1a]{_DRESSING}(?:{_LATER_LINE}{_DRESSING})?{_CHOICE}"
_ON_ITS_OWN = re.compile(rf'(?:^{_DRESSING}|"){_LABEL}', re.IGNORECASE | re.MULTILINE)
_IN_A_SENTENCE = re.compile(_LABEL, re.IGNORECASE | re.MULTILINE)
_BARE = re.compile(rf"{_DRESSING}(?:action )?{_CHOICE}(?:(?: here)?\W*+|:[^\n]*+)", re.IGNORECASE)


def answer_for(action: int) -> str:
    return f"Action: {action}"


def action_in(answer: str, cut_short: bool = False) -> int | None:
    """Return the number after the last "Action:" that begins a line or is a JSON key, or in a later box.

    Failing that, it is the number after the last "Action:" in a sentence, or an answer that is only a number or one
    line of the choices. "stop" counts as 0. An answer that was cut short may still be thinking aloud, so only the
    first form counts there.
    """
    said = _without_marks(without_thinking(answer))
    if cut_short:
        found = _ON_ITS_OWN.findall(said.rstrip("0123456789"))  # the number may have lost a digit
    else:
        found = _ON_ITS_OWN.findall(said) or _IN_A_SENTENCE.findall(said) or _bare_choice(said)
    if not found:
        return None
    return int(found[-1]) if found[-1].isdigit() else STOP


def without_thinking(answer: str) -> str:
    """Return what is outside the marks of thinking. The opening mark may have been part of the prompt."""
    said: list[str] = []
    awaited_end, start = None, 0
    for found in _THINKING_MARK.finditer(answer):
        mark = found[0].lower()
        if awaited_end is None and mark in _END_OF_THINKING:
            said.append(answer[start : found.start()])
            awaited_end = _END_OF_THINKING[mark]
        elif awaited_end is None:
            said.clear()
        elif mark == awaited_end:
            awaited_end = None
        start = found.end()
    if awaited_end is None:
        said.append(answer[start:])
    return "\n".join(said)


def _without_marks(said: str) -> str:
    said = _LATEX_STYLE.sub(r"\1", said)
    for box in _BOXES:
        said = box.sub(_unboxed, said)
    return _OTHER_MARK.sub("\n", said)


def _unboxed(box: re.Match[str]) -> str:
    """A box holds a final answer, so it counts as a line of its own."""
    choice = _bare_choice(box[1])
    line = f"Action: {choice[0]}" if choice else box[1]
    return f"\n{line}\n"


def _bare_choice(said: str) -> list[str]:
    found = _BARE.fullmatch(said.strip())
    return [found[1]] if found else []
