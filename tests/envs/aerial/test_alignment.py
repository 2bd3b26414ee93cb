"""Which words tell of which leg, where no label says."""

import json
from itertools import combinations_with_replacement

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.city import episode, write_split

from gela_envs import Behaviour, rollout
from gela_envs.aerial.actions import FORWARD, TURN_LEFT, TURN_RIGHT
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.alignment import LegAlignment, part_chances
from gela_envs.aerial.labels.phrases import Phrases
from gela_envs.aerial.task import AERIAL

TURNS = {TURN_LEFT: "gira a la izquierda", TURN_RIGHT: "dobla a mano derecha"}
PLACES = ("hasta torre", "hacia puente viejo", "sobre río ancho y verde", "por parque")


def nouns(words):
    return [word for word in words if word in {place.split()[1] for place in PLACES}]


@pytest.fixture
def spanish(tmp_path):
    """Flights whose legs are as long as chance has it, and the nouns that each names."""
    rng, records, named = np.random.default_rng(0), [], []
    for number in range(80):
        legs = [(int(rng.choice(list(TURNS))), str(rng.choice(PLACES))) for _ in range(rng.integers(2, 5))]
        text = " ".join(f"{TURNS[turn]} {place}" for turn, place in legs) + " aterriza ya"
        moves = [move for turn, _ in legs for move in [turn] * 5 + [FORWARD] * rng.integers(6, 25)]
        records.append(episode(str(number), moves, instruction={"instruction_text": text}))
        named.append([place.split()[1] for _, place in legs])
    return write_split(tmp_path / "data", records), named


@pytest.mark.slow
@settings(deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4))
def test_the_chances_are_those_of_every_alignment_added_up(seed, words, parts):
    rng, leave = np.random.default_rng(seed), min(parts / words, 0.9)
    fits, left_out, expected = rng.random((words, parts)), rng.random(parts), np.zeros((words, parts))
    for path in combinations_with_replacement(range(parts), words):
        said = np.isin(range(parts), path)
        order = (
            leave ** said.sum() * (1 - leave) ** (words - said.sum()) * np.where(said, 1 - left_out, left_out).prod()
        )
        expected[range(words), path] += order * fits[range(words), path].prod()
    assert part_chances(fits, left_out) == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


def test_each_leg_finds_its_place_in_another_language_with_no_punctuation(spanish):
    folder, named = spanish
    alignment = LegAlignment(dataset := AerialDataset(folder, "train"))
    for number, (text, places) in enumerate(zip(dataset.texts, named, strict=True)):
        phrases, actions = alignment.of(number), dataset.flight(number).actions
        assert [nouns(text[slice(*each.span)].split()) for each in phrases] == [[place] for place in places]
        assert all(set(actions[slice(*each.steps)]) == {FORWARD} for each in phrases)


def test_it_teaches_the_pointer_but_gives_way_to_a_label(spanish):
    folder, named = spanish

    def taught():
        (flown,) = rollout(world := AERIAL.options(data=folder, simulator="none").open(), None, [0], Behaviour())
        assert flown.targets["doubt"].all()
        spans = dict.fromkeys(map(tuple, flown.targets["words"][flown.actions == FORWARD]))
        return [world.vocabulary.words(flown.instruction[slice(*each)]) for each in spans]

    before, (first, *_) = taught(), LegAlignment(AerialDataset(folder, "train")).of(0)
    label = {"episode_id": "0", "phrases": [{"span": [0, 5], "steps": first.steps}]}
    (folder / "train_gel.jsonl").write_text(json.dumps(label))
    assert list(map(nouns, before)) == [[place] for place in named[0]]
    assert taught() == [["dobla"], *before[1:]]


def test_most_phrases_are_the_true_names_in_a_city():
    dataset = AerialDataset(None, "varied_short_val_seen")
    labels, alignment = Phrases(dataset, None), LegAlignment(dataset)
    found = [(each, labels.of(number)) for number in range(len(dataset.ids)) for each in alignment.of(number)]
    assert np.mean([any(each.span == true.span for true in trues) for each, trues in found]) > 0.5


def test_flights_that_say_nothing_or_go_nowhere_get_no_phrases(tmp_path):
    silent = episode("A", [FORWARD] * 9, instruction={"instruction_text": ""})
    alignment = LegAlignment(AerialDataset(write_split(tmp_path, [silent, episode("B", [TURN_LEFT])]), "train"))
    assert alignment.of(0) == alignment.of(1) == []
