"""The pilots' cities, their flights, and the varied wording."""

import hashlib
import json
import math
from collections import Counter
from itertools import groupby
from random import Random

import numpy as np
import pytest

from gela_envs import Behaviour, Ending, rollout
from gela_envs.aerial.cities import SPLITS, built_in_folder, pilots, wording
from gela_envs.aerial.cities.wording import UNSEEN_WRITERS, WRITERS
from gela_envs.aerial.task import AERIAL
from gela_envs.language.vocabulary import aerial_words
from gela_sim_bridge.city.pilot_plan import PILOT_SCENES
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.pose import Pose


@pytest.fixture(scope="module")
def episodes():
    return json.loads((built_in_folder("pilot_val_unseen") / "pilot_val_unseen.json").read_text())["episodes"]


@pytest.fixture(scope="module")
def flights():
    rng = Random(0)
    return [
        (city, pilots.plan_flight(city, (4, 6), rng)) for city in map(build_city, PILOT_SCENES[:4]) for _ in range(15)
    ]


@pytest.mark.slow
def test_the_split_is_fixed_and_unseen(episodes):
    assert not {each["scene_id"] for each in episodes} & set(SPLITS["pilot_train"].scenes)
    flown = json.dumps([[each["instruction"], each["actions"]] for each in episodes])
    assert hashlib.sha256(flown.encode()).hexdigest()[:12] == "1c09d0c6632c"


def test_flights_are_within_a_quarter_of_real_pilots_figures(episodes):
    runs = [(action, len(list(run))) for each in episodes for action, run in groupby(each["actions"])]
    actions = np.concatenate([each["actions"] for each in episodes])
    ours = (
        len(runs) / len(episodes),
        sum(action in (4, 5) for action, _ in runs) / len(episodes),
        np.mean([length for action, length in runs if action == 1]),
        np.isin(actions, (2, 3)).mean(),
        np.isin(actions, (6, 7)).mean(),
    )
    assert ours == pytest.approx((47, 12.1, 3.4, 0.298, 0.033), rel=0.25)


def test_routes_go_every_way_and_colour_seldom_names_a_landmark(flights):
    ways = Counter(stretch.way for _, flown in flights for stretch in flown.stretches)
    assert ways.keys() == {"to", "over", "between", "left", "right", "road", "river"}
    assert {flown.landing for _, flown in flights} == {"beside", "roof", "street"}
    rivalled = []
    for city, flown in flights:
        for stretch in (each for each in flown.stretches if each.places[0].colour):
            pose, half_turn = flown.poses[stretch.steps[0]], math.radians(stretch.turn_deg) / 2
            alike = (each.centre for each in city.landmarks if each.colour == stretch.places[0].colour)
            near = (each for each in alike if 15 < pose.ground_distance(each) < 125)
            bearings = np.array(list(map(pose.moved(turn_rad=-half_turn).bearing, near)))
            rivalled.append((abs(bearings) < abs(half_turn) + math.pi / 4).sum() > 1)
    assert np.mean(rivalled) > 0.5


@pytest.mark.matrix
@pytest.mark.parametrize(("teacher", "least"), [("recorded", 1), ("corners", 0.95)])
def test_teachers_fly_them_with_collisions_on(teacher, least):
    world = AERIAL.options(split="pilot_val_unseen", teacher=teacher, rgb_size=16, depth_size=16).open(8)
    done = list(rollout(world, None, range(0, 900, 15), Behaviour(keep_observations=False)))
    assert np.mean([each.metrics["sr"] and each.ending == Ending.STOPPED for each in done]) >= least


def test_each_city_has_its_own_light_and_surfaces_have_texture():
    grounds = [
        render(build_city(scene), Pose(400, 0, -5, 0), 32, 32).rgb[24:, :, 1] for scene in (*PILOT_SCENES[:6], 1)
    ]
    assert np.ptp([each.mean() for each in grounds[:6]]) > 15
    assert min(each.std() for each in grounds[:6]) > 3 > grounds[6].std()


@pytest.mark.parametrize("writer", [*WRITERS, *UNSEEN_WRITERS])
def test_a_writers_phrases_name_each_legs_places_in_order(flights, writer):
    habits, known = (WRITERS | UNSEEN_WRITERS)[writer]._replace(slips=0), set(wording.words())
    strange = set()
    for number, (_, flown) in enumerate(flights):
        passage = wording.describe(flown, habits, Random(number))
        assert not set(passage.text) & set("{}()|~/<=".replace(")", "" if writer == "list maker" else ")"))
        assert [stretch for stretch, _ in groupby(each[2][1] for each in passage.phrases)] == flown.stretches
        for start, end, (place, _) in passage.phrases:
            nouns = "|".join(wording.rules()[place.kind]).replace("(", "").replace(")", "").split("|")
            assert any(noun in passage.text[start:end] for noun in nouns)
        strange |= set(aerial_words(passage.text)) - known
    assert bool(strange) == (writer in UNSEEN_WRITERS), strange


def test_sentences_do_not_line_up_with_legs(episodes):
    counts = [(each["instruction"]["instruction_text"].count("."), {*map(str, each["phrases"])}) for each in episodes]
    assert np.mean([stops == len(phrases) + 1 for stops, phrases in counts]) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("split", ["free_val_seen", "free_val_unseen", "free_tuning"])
def test_free_instructions_go_with_released_flights(split):
    free, whole = (AERIAL.options(split=each, simulator="none").open() for each in (split, SPLITS[split].retells))
    assert len(set(free.episode_texts)) == 60
    for number, name in enumerate(free.episode_ids):
        np.testing.assert_array_equal(
            free.dataset.flight(number).reference, whole.dataset.flight(whole.find(name)).reference
        )


def test_the_controls_change_only_what_they_name():
    def texts(wrappers, split="short_val_unseen"):
        world = AERIAL.options(split=split, simulator="none", wrappers=wrappers).open()
        world.start(*[np.zeros(1, np.int64)] * 3)
        seen = world.observe(np.zeros(1, np.int64))["instruction"][0]
        assert [seen[seen > 0].tolist()] == list(world.vocabulary.encode(world.episode_texts[:1]))
        return list(world.episode_texts)

    plain, changed = texts(()), texts("repunctuated")
    assert changed == texts("repunctuated")
    assert np.mean([one != other for one, other in zip(plain, changed, strict=True)]) > 0.95
    bare = [[[word for word in aerial_words(text) if word.isalnum()] for text in each] for each in (plain, changed)]
    assert bare[0] == bare[1]
    assert all(longer.endswith(f". {text}") for text, longer in zip(plain, texts("prefaced"), strict=True))
    kindless = " ".join(texts("kinds-removed", "pilot_val_unseen"))
    assert ("red structure" in kindless, "dome" in kindless, "bridge" in kindless) == (True, False, True)
