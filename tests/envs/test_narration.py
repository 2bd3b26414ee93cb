"""Text observations, on routes that can be worked out by hand."""

import re

import gymnasium as gym
import pytest
from tests.toy import POSITIONS

from gela_envs import InputError
from gela_envs.indoor.world.narration import _letters

COMPASS = ["n", "ne", "e", "se", "s", "sw", "w", "nw"]


def captioned(toy, viewpoints=POSITIONS):
    levels = ("down", "middle", "top")
    captions = {
        at: ["\n".join(f"{each}: {at} {way} {each}" for each in levels) for way in COMPASS] for at in viewpoints
    }
    toy.write("R2R/captions/line.json", captions)


def walk(toy, *viewpoints, task="R2R", **options):
    env = gym.make(f"gela_envs:{task}-v0", data=toy.root, tokenizer=toy.vocabulary, observation="text", **options)
    observation, info = env.reset(seed=0)
    for viewpoint in viewpoints:
        observation, *_, info = env.step(1 + info["candidates"].index(viewpoint))
    return env, observation


def test_a_walk_is_told_from_the_way_that_the_agent_faces(toy):
    captioned(toy)
    _, seen = walk(toy, "B")  # it has come east, so north is to its left
    assert seen["text"] == "go right"
    assert seen["history"].splitlines() == [
        "At place A: go to place B, 90° right, 2.0 m: a e middle",
        "You are at place B. Steps left, counting the stop: 14.",
    ]
    assert seen["surroundings"] == "Ahead: b e middle\nRight: b s middle\nBehind: b w middle\nLeft: b n middle"
    assert seen["choices"].splitlines() == [
        "0: stop here",
        "1: go to place C, 90° left, 2.0 m: b n middle",
        "2: go to place D, ahead, 2.0 m: b e middle",
        "3: go to place A (visited), behind, 2.0 m: b w middle",
    ]
    assert "panorama" not in seen


def test_stairs_are_told_with_the_caption_of_their_level(toy):
    captioned(toy)
    toy.building("line", POSITIONS | {"B": (3, 0, 4)}, ("AB", "BC", "CD", "BE"))
    assert "1: go to place B, 90° right, 5.0 m, 4.0 m up: a e top" in walk(toy)[1]["choices"]
    assert "(visited), behind, 5.0 m, 4.0 m down: b w down" in walk(toy, "B")[1]["choices"]


def test_a_far_place_on_the_map_is_a_choice_that_leads_there(toy):
    captioned(toy)
    env, seen = walk(toy, "B", "C", wrappers="map-moves")
    assert seen["choices"].splitlines()[-2:] == [
        "14: go by the known way to place A (visited), behind, 4.0 m on foot, where you started",
        "16: go by the known way to place C, 135° left, 4.0 m on foot, seen from place B: b n middle",
    ]
    seen, *_, info = env.step(16)
    assert (info["viewpoint"], "You are at place C." in seen["history"]) == ("E", True)


def test_nothing_is_told_of_the_goal_or_of_an_objects_name(toy):
    captioned(toy)
    boxes = {"B": {"7": {"name": "secret", "visible_pos": [12], "bbox2d": [[160, 120, 320, 240]]}}}
    toy.write("R2R/objects/line.json", boxes | {"D": {"8": boxes["B"]["7"]}})
    told = []
    for path, wanted in (("AB", 7), ("ABCD", 8)):
        toy.write("REVERIE/annotations/REVERIE_train.json", [toy.path(1, path, id="1", objId=wanted)])
        seen = walk(toy, "B", task="REVERIE")[1]
        told.append([seen[name] for name in ("text", "history", "surroundings", "choices")])
    assert told[0] == told[1]
    last = "14: stop and point at an object, 90° left, at eye level, that fills 25% of a view: b n middle"
    assert seen["choices"].splitlines()[-1] == last


def test_captions_may_be_left_out_and_missing_ones_are_named(toy):
    assert walk(toy, captions="none")[1]["choices"] == "0: stop here\n1: go to place B, 90° right, 2.0 m"
    with pytest.raises(InputError, match=r"line\.json is missing"):
        walk(toy)
    captioned(toy, "ABCE")
    with pytest.raises(InputError, match="no captions of viewpoint D"):
        walk(toy)


def test_the_text_is_that_of_the_wrappers_inside():
    options = {"split": "val_seen", "observation": "text"}
    usual, shuffled = (gym.make("gela_envs:RxR-v0", shuffle_instructions=each, **options) for each in (False, True))
    (own, _), (other, info) = usual.reset(seed=0), shuffled.reset(seed=0)
    assert own["text"] != other["text"] == info["instruction"]
    assert own["choices"] == other["choices"]


def test_a_dialog_is_told_with_its_target_first():
    env = gym.make("gela_envs:CVDN-v0", split="val_seen", observation="text")
    told = set()
    for seed in range(20):
        seen, info = env.reset(seed=seed)
        *dialog, target = info["instruction"].splitlines()
        lines = seen["text"].splitlines()
        assert (lines[0], lines[2:]) == (f"Find the room that has this: {target}", dialog)
        told.add(bool(dialog))
    assert told == {False, True}


def test_places_never_run_out_of_letters():
    assert list(map(_letters, (0, 25, 26, 701, 702))) == ["A", "Z", "AA", "ZZ", "AAA"]


def test_a_flight_is_told_from_its_start():
    env = gym.make("gela_envs:AerialVLN-v0", split="short_val_seen", observation="text", collisions=False)
    env.reset(seed=0)
    for action in [4] * 3 + [1] * 2 + [2] * 6 + [1, 5]:
        seen, *_ = env.step(action)
    assert seen["history"].splitlines() == [
        "So far: up 6 m, forward 10 m, turn left 90°, forward 5 m, down 2 m.",
        "From the start, as you faced there, you are 10 m ahead, 5 m left, 4 m up, and facing 90° left.",
        "Steps left, counting the stop: 487.",
    ]
    assert seen["choices"].splitlines()[:3] == ["0: stop here", "1: forward 5 m", "2: turn left 15°"]
    assert 0 < int(re.search(r"(\d+) m away", seen["surroundings"])[1]) <= round(100 * seen["depth"][128, 128, 0])
    assert seen["rgb"].shape == (224, 224, 3)
