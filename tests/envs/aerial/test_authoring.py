import math
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_RIGHT, TURN_LEFT, TURN_RIGHT, UP, poses_along
from gela_envs.aerial.dataset import AerialDataset
from gela_sim_bridge import InputError
from gela_sim_bridge.pose import Pose
from gela_tools.flights.discretising import discretise
from gela_tools.flights.drafts import Draft, read_drafts
from gela_tools.flights.episodes import SHARES, episode_record, split_flights, write_episodes
from gela_tools.flights.recordings import read_recording
from gela_tools.flights.review import review
from gela_training import evaluate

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
        ((1050, 30, -5, 0), "line 3: a gap of 30.0 m in 0.05 s"),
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


@pytest.mark.parametrize("pace_ms", [20, 900, 1500, 4000])
def test_a_gap_is_judged_by_the_recordings_own_pace(tmp_path, pace_ms):
    rows = [(row * pace_ms, row * pace_ms / 100, -5, "") for row in range(9)]
    assert len(read_recording(table(tmp_path, rows)).poses) == 9
    path = table(tmp_path, [*rows, (14 * pace_ms + 1000, 1.4 * pace_ms / 10 + 10, -5, "")])
    with pytest.raises(InputError, match=r"line 11: a gap of .* raise --max-gap-s"):
        read_recording(path)
    assert len(read_recording(path, max_gap_s=30).poses) == 10


def test_a_real_recording_is_discretised(real_data, gela, tmp_path):
    code, printed, _ = gela("data", "discretise", real_data / "aerial/airsim_rec.txt", "--scene", 1, "--out", tmp_path)
    assert (code, "moves" in printed) == (0, True)


def test_a_recording_with_no_positions_is_refused_for_that(tmp_path):
    with pytest.raises(InputError, match="has no column POS_X"):
        read_recording(table(tmp_path, [], "Timestamp\tSpeed (kmph)\tThrottle"))


@pytest.mark.parametrize(("ground_z", "way_m"), [(0, 40), (-0.1, 44), (0.3, 42)])
def test_a_recording_from_ground_to_ground_becomes_an_episode_that_can_be_flown(gela, tmp_path, ground_z, way_m):
    places = [(900, ground_z), (900, ground_z - 10), (900 + way_m, ground_z - 10), (900 + way_m, ground_z)]
    path = table(tmp_path, [(5000 * row, *place, "") for row, place in enumerate(places)])
    flags = ["--scene", 201, "--simulator", "embedded", "--name", "a", "--out", tmp_path / "flights"]
    assert gela("data", "discretise", path, *flags)[0] == 0
    (draft,) = read_drafts(tmp_path / "flights").values()
    assert all(-3 < pose.z < 0 for pose in (draft.start, draft.poses[-1]))
    write_episodes(tmp_path / "data/train.json", [episode_record("a", "a", 201, "Go.", draft.start, draft.moves)], True)
    assert evaluate("teacher", "aerial", "train", data=tmp_path / "data").metrics["sr"] == 1


MOVES = [UP] * 3 + [FORWARD] + [TURN_LEFT] * 3 + [FORWARD] + [UP] * 5 + [TURN_RIGHT] * 6 + [FORWARD] + [DOWN] * 3


def test_the_review_names_each_thing_to_mend():
    good = "Take off and fly. Turn left at the red tower. Gain altitude, take a right, and land in front of it."
    spoilt = {
        good.replace("Turn left", "Turn right").replace("take a right", "go on"): "",
        good.replace("a right", "a left").replace("Turn left", "Turn right"): "Check “Turn right”",
        good.replace("Gain altitude", "Then"): "climbs",
        good.replace("Turn left", "Go").replace("take a right", "go on"): "turns",
        good.replace(" at the red tower", ""): "Name a landmark",
        good.replace("and land in front of it", "and so on"): "End with",
        good + " word" * 300: "at most 300",
        "Fly there.": "Say more",
        "Purple monkey dishwasher. Lorem ipsum dolor sit amet. Land the fish.": "does not read",
        "Turn turn turn up up up land land land the the the.": "does not read",
    }
    for text, cause in ({good: ""} | spoilt).items():
        assert [cause in problem for problem in review(text, MOVES)] == [True] * bool(cause), text
    assert "does not descend" in next(review("Fly to the tower and descend there.", [FORWARD]))


@pytest.mark.slow
def test_the_review_passes_true_descriptions_and_catches_most_mirrored_ones():
    dataset, mirrored = AerialDataset(None, "val_unseen"), {TURN_LEFT: TURN_RIGHT, TURN_RIGHT: TURN_LEFT}
    flights = [(text, dataset.flight(n).actions.tolist()) for n, text in enumerate(dataset.texts)]
    assert [(text, problem) for text, moves in flights for problem in review(text, moves)] == []
    caught = [any(review(text, [mirrored.get(move, move) for move in moves])) for text, moves in flights]
    assert np.mean(caught) > 0.5


def test_the_supplements_instructions_pass_the_review(reference):
    paper = (reference / "papers/aerialvln-supplement.txt").read_text("utf-8")
    texts = re.findall(r"^- (.*)$", paper[paper.index("Figure 15:") :].partition("Table 6:")[0], re.MULTILINE)
    # Their own flights are not published.
    moves = [UP] * 9 + ([FORWARD] * 9 + [TURN_LEFT] * 6 + [FORWARD] * 9 + [TURN_RIGHT] * 6) * 4 + [DOWN] * 9
    assert [list(review(text, moves)) for text in texts] == [[]] * 12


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
