"""The supplement's review rules, as far as a program can apply them. Spelling and ambiguity still need a person."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from gela_envs.aerial.actions import DOWN, TURN_LEFT, TURN_RIGHT, UP
from gela_envs.phrases import noun_phrases

_LEAST_SENTENCES, _MOST_WORDS = 3, 300
_NOTICEABLE = 3  # moves in a row: 6 m, or 45°
_TURN = r"\b(turn|veer|rotat|bear|swing|steer)\w*\b.*\b(left|right|around)\b|\b(left|right) turn\b"
_ENDING = r"\b(stop|land|hover|halt|touch(ing)? down|park)(s|ing|ping)?\b"
_MOTIONS = {
    (UP,): ("climbs", r"\b(ascend|climb|ris(e|ing)|lift|up|upwards?|elevat|higher|tak(e|ing)[ -]?off)"),
    (DOWN,): ("descends", r"\b(descend|down|lower|drop|land|sink)"),
    (TURN_LEFT, TURN_RIGHT): ("turns", r"\b(turn|veer|rotat|bear|swing|steer|fac(e|ing))"),
}


def review(text: str, moves: Sequence[int]) -> Iterator[str]:
    """What a description of these moves must mend."""
    sentences = [each.strip() for each in re.split(r"[.!?;\n]+", text) if len(each.split()) > 1]
    if len(text.split()) > _MOST_WORDS:
        yield f"Write at most {_MOST_WORDS} words: policies read no more."
        return
    if len(sentences) < _LEAST_SENTENCES:
        yield f"Write at least {_LEAST_SENTENCES} sentences."
    made = {move for move, run in groupby(moves) if len(list(run)) >= _NOTICEABLE}
    for kinds, (verb, words) in _MOTIONS.items():
        if made & set(kinds) and not re.search(words, text, re.IGNORECASE):
            yield f"Say where the drone {verb}."
    for sentence in sentences:
        if re.search(_TURN, sentence, re.IGNORECASE) and not noun_phrases(sentence):
            yield f"Name a landmark for the turn in “{sentence}”, such as “at the red tower”."
    if not (sentences and re.search(_ENDING, sentences[-1], re.IGNORECASE) and noun_phrases(sentences[-1])):
        yield "End with where to stop or land, such as “Land beside the bridge”."
