"""Finding the phrases that may name a landmark, by a rule that needs no tagger."""

import re

_ARTICLES = "the|an|a|this|that|another"
_NOT_IN_A_NAME = (
    f"{_ARTICLES}|and|or|then|until|till|when|once|where|which|while|before|after|is|are|was|you|your|it|its|there|here|"
    "to|of|on|onto|in|into|at|by|for|from|with|toward|towards|past|through|over|under|above|below|behind|beside|between|"
    "near|next|across|along|around|up|down|ahead|straight|forward|again|facing|go|walk|turn|stop|wait|fly|head|take|make|"
    "continue|enter|exit|keep|proceed|move|land|descend|ascend|climb|veer|will|should|can|has|have"
)
_NO_LANDMARK = {"left", "right", "drone", "way", "little", "bit", "degree", "degrees", "direction", "moment"}
_PHRASE = re.compile(rf"\b(?:{_ARTICLES})(?: +(?!(?:{_NOT_IN_A_NAME})\b)\w[\w'-]*){{1,4}}", re.IGNORECASE)


def noun_phrases(text: str) -> list[tuple[int, int]]:
    """Characters from and to, of an article and the words that follow it: "the white dining table"."""
    found = _PHRASE.finditer(text)
    return [each.span() for each in found if not set(each[0].lower().split()[1:]) <= _NO_LANDMARK]
