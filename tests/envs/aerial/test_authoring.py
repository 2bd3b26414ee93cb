import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_RIGHT, TURN_LEFT, UP, poses_along
from gela_sim_bridge import InputError
from gela_sim_bridge.pose import Pose
from gela_tools.flights.discretising import discretise
from gela_tools.flights.drafts import Draft
from gela_tools.flights.recordings import read_recording
from gela_tools.flights.review import review
from gela_tools.flights.splitting import SHARES, split_flights

START = Pose(3, -7, -20, 0.4)
HEADER = "VehicleName\tTimeStamp\tPOS_X\tPOS_Y\tPOS_Z\tQ_W\tQ_X\tQ_Y\tQ_Z\tImageFile"


def flown(*legs):
    """Each leg is metres ahead, right and down, and degrees to the right."""
    poses = [START]
    for ahead, right, down, degrees in legs:
        for _ in range(100):
            poses.append(poses[-1].moved(ahead / 100, right / 100, down / 100, math.radians(degrees) / 100))
    return poses


@pytest.mark.parametrize("before_m", [20, 21, 22.5, 24.5])
def test_looking_45_left_and_15_right_gives_two_left_turns(before_m):
    moves = discretise(flown((before_m, 0, 0, 0), (0, 0, 0, -45), (0, 0, 0, 15), (30, 0, 0, 0))).moves
    assert [move for move in moves if move != FORWARD] == [TURN_LEFT] * 2


def test_climbs_sidesteps_and_a_look_all_round():
    moves = discretise(flown((0, 0, -6, 0), (0, 0, 0, 360), (10, 0, 0, 0), (0, 10, 0, 0), (0, 0, 5, 0))).moves
    assert moves == [UP] * 3 + [FORWARD] * 2 + [MOVE_RIGHT] * 2 + [DOWN] * 2


@given(st.integers(0, 10**6), st.floats(0, 0.8))
def test_a_noisy_flight_is_never_more_than_one_unit_away(seed, noise_m):
    rng = np.random.default_rng(seed)
    smooth = np.array(flown(*rng.uniform((-10, -15, -10, -200), (60, 15, 10, 200), (5, 4))))
    noisy = smooth + rng.normal(0, (noise_m, noise_m, noise_m / 3, noise_m / 4), smooth.shape)
    moves, deviation = discretise([Pose(*row) for row in noisy.tolist()])
    gaps = noisy[:, None, :3] - np.array(poses_along(Pose(*noisy[0]), moves))[:, :3]
    within = (np.hypot(gaps[..., 0], gaps[..., 1]) <= 5) & (np.abs(gaps[..., 2]) <= 2)
    assert (within.any(axis=0).all(), within.any(axis=1).all(), within[-1, -1]) == (True,) * 3
    assert (deviation[0] <= 5, deviation[1] <= 2) == (True, True)
    assert not any({a, b} == {2, 3} for a, b in pairwise(moves))


def table(tmp_path, rows, header=HEADER):
    path = tmp_path / "airsim_rec.txt"
    path.write_text("\n".join([header, *("Drone\t{}\t{}\t0\t{}\t1\t0\t0\t0\t{}".format(*row) for row in rows)]))
    return path


@pytest.mark.parametrize("separator", ["\t", ",", ";", "  "])
def test_a_recording_is_the_same_however_it_was_saved(tmp_path, separator):
    path = table(tmp_path, [(1000, 0, -5, "a.png;b.png"), (1050, 1.5, -5, ""), (9000, 1.5, -6, "")])
    path.write_text("\ufeff" + path.read_text().replace("\t", separator).replace("\n", "\r\n\r\n"), newline="")
    assert read_recording(path).poses == [Pose(0, 0, -5, 0), Pose(1.5, 0, -5, 0), Pose(1.5, 0, -6, 0)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((900, 1, -5, 0), "line 3: the clock goes back 0.1 s"),
        ((4000, 30, -5, 0), "line 3: a gap of 30.0 m in 3 s"),
        ((1050, "1,5", -5, 0), "line 3: POS_X is '1,5'"),
        ((1050, "nan", -5, 0), "line 3: POS_X is 'nan'"),
        ((1050, "1\t5", -5, 1), "line 3: 11 columns"),
        ((1050, 2, -5, 1), "line 3: the drone collided"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        read_recording(table(tmp_path, [(1000, 0, -5, 0), row], HEADER.replace("ImageFile", "Collided")))


def test_touching_the_ground_at_either_end_is_no_collision(tmp_path):
    rows = [(0, 0, 0, 1), (1000, 0, -4, 0), (2000, 4, -4, 0), (3000, 4, 0, 1), (4000, 4, 0, 1)]
    header = HEADER.replace("ImageFile", "Collided")
    assert len(read_recording(table(tmp_path, rows, header)).poses) == 5
    with pytest.raises(InputError, match="line 5: the drone collided"):
        read_recording(table(tmp_path, [*rows, (5000, 4, -3, 0)], header))


def test_the_review_names_each_thing_to_mend():
    moves = [UP] * 3 + [FORWARD] + [TURN_LEFT] * 3 + [FORWARD] + [DOWN] * 3
    good = "Take off and fly ahead. Turn left at the red tower. Land on the white roof."
    spoilt = {
        good.replace(". Turn", ", turn"): "at least 3 sentences",
        good.replace("Take off and", "Now"): "climbs",
        good.replace("left at the red tower", "to the left"): "landmark for the turn",
        good.replace("Turn left at", "Pass"): "turns",
        good.replace("Land on", "Descend to"): "End with",
        good + " word" * 300: "at most 300",
    }
    assert not list(review(good, moves))
    for text, cause in spoilt.items():
        (problem,) = review(text, moves)
        assert cause in problem


def drafts(sizes):
    scenes = [(scenario, size) for scenario, some in sizes.items() for size in some]
    return {
        f"{scene}-{number}": Draft(1, scene, scenario, False, START, [FORWARD], (0, 0))
        for scene, (scenario, size) in enumerate(scenes)
        for number in range(size)
    }


@settings(max_examples=12)
@given(st.lists(st.lists(st.integers(2, 30), min_size=3, max_size=8), min_size=1, max_size=2), st.integers(0, 9))
def test_splits_keep_unseen_scenes_apart_and_have_every_scenario(sizes, seed):
    flights = drafts(dict(zip("ab", sizes, strict=False)))
    splits = split_flights(flights, seed)
    train, val_seen, val_unseen, test = ({flights[name].scene for name in some} for some in splits.values())
    assert (val_seen <= train, train & val_unseen, train & test, val_unseen & test) == (True, set(), set(), set())
    assert Counter(name for some in splits.values() for name in some) == Counter(list(flights))
    assert {len({flights[name].scenario for name in some}) for some in splits.values()} == {len(sizes)}


def test_the_shares_are_6_1_1_2_where_the_scenes_allow():
    splits = split_flights(drafts({"town": [10] * 10, "port": [35, 35, 20, 10]}), 0)
    assert {name: len(some) / 200 for name, some in splits.items()} == SHARES
    with pytest.raises(InputError, match="'port' cannot be in every split"):
        split_flights(drafts({"town": [10] * 10, "port": [35, 35]}), 0)
