"""The one phrase finder, which labels walks and flights alike."""

import pytest

from gela_envs.indoor.labels.evidence import landmark_names
from gela_envs.language.phrases import noun_phrases


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("Walk past the red couch and the piano, then stop in the kitchen.", ["red couch", "piano", "kitchen"]),
        ("Exit bedroom, turn left and wait at the top of the stairs.", ["bedroom", "stairs"]),
        ("proceed towards yellow building. stop at 2nd bridge", ["yellow building", "2nd bridge"]),
        ("Swing left, skirt the tall mast slowly and land by the house next to it.", ["tall mast", "house"]),
        ("Turn 90 degrees to the right and go up a little bit.", []),
        ("Fly to the high-rise, then the red-roofed house - make a u-turn.", ["high-rise", "red-roofed house"]),
        ("Pass over white buildings that have red roofs.", ["white buildings", "red roofs"]),
        ("Take off and rise to 10 m, rotate left and pass the sink and stove.", ["sink", "stove"]),
        (" ", []),
    ],
)
def test_phrases_are_things_and_places_with_or_without_an_article(text, phrases):
    assert [text[start:end] for start, end in noun_phrases(text)] == phrases


def test_indoors_a_name_has_no_ordinal_and_is_nothing_that_lies_all_around():
    text = "Go through the Living  Room, along the walls, to the second door on your right"
    assert landmark_names(text) == {(15, 27): "living room", (60, 64): "door"}
