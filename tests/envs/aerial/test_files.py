import hashlib
import json
import random

import gymnasium as gym
import numpy as np
import pytest
from tests.city import episode, scene_folder, write_split

from gela_envs import InputError
from gela_envs.aerial.cities import SPLITS, VERSION, built_in_folder
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.metrics import FlightJudge
from gela_envs.aerial.world.results import read_flights
from gela_training import evaluate


def make(data, **options):
    return gym.make("gela_envs:AerialVLN-v0", data=data, **{"simulator": "none"} | options)


def test_a_file_saved_on_windows_with_extra_keys_reads_the_same(tmp_path):
    clean = make(write_split(tmp_path, [episode("7", [4, 1])])).reset()
    text = json.dumps({"episodes": [episode(7, [4, 1], scene_id="5", note="é")], "info": 1}, indent=1)
    (tmp_path / "train.json").write_text(text.replace("\n", "\r\n") + "\r\n\r\n", encoding="utf-8-sig")
    np.testing.assert_equal(make(tmp_path).reset(), clean)


def test_the_small_dataset_borrows_the_full_ones_vocabulary(tmp_path):
    (tmp_path / "aerialvln").mkdir()
    (tmp_path / "aerialvln/train_vocab.txt").write_text("<PAD>\n<UNK>\nfly\n,\n. (\ntake\n")
    seen, _ = make(write_split(tmp_path / "aerialvln-s", [episode("E", [1])])).reset()
    assert seen["instruction"].tolist() == [5, 1, 3, 2, 1, 1, 1, 1, 1] + [0] * 291


def test_a_sample_is_the_originals(tmp_path):
    names = [f"E{number}" for number in range(20)]
    dataset = AerialDataset(write_split(tmp_path, [episode(name, [1]) for name in names]), "train@5")
    random.Random(1).shuffle(names)
    assert list(dataset.ids) == names[:5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [9, 0]}, r"\$.actions\[0\]"),
        ({"start_rotation": [0, 0, 0, 0]}, "all zeros"),
        ({"start_position": [0, 0]}, r"\$.start_position"),
        ({"goals": []}, "only one has `goals`"),
    ],
)
def test_a_malformed_episode_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"train.json, record 2.*{message}"):
        make(write_split(tmp_path, [episode("A", [1]), episode("B", [1]) | changes]))


ODD = {
    "fine~2: record 1 has the same id": {"episode_id": "fine"},
    "4 `actions` but 3 rows": {"actions": [1, 1, 1, 0]},
    "1 `actions` but 3 rows": {"actions": [1]},
    "should end in 0": {"actions": [1, 1, 1]},
    "hold no other": {"actions": [0, 1, 0]},
    "not a unit quaternion": {"start_rotation": [2, 0, 0, 0]},
    "does not begin at": {"start_position": [-40, 0, -70]},
}


def test_odd_episodes_are_counted_flown_and_listed(tmp_path, gela, caplog):
    write_split(tmp_path, [episode("fine", [1]), *(episode(n, [1, 1]) | odd for n, odd in enumerate(ODD.values()))])
    for teacher in ("lag", "corners", "recorded"):
        flown = evaluate("teacher", "aerial", "train", data=tmp_path, simulator="none", teacher=teacher)
        assert len(flown.trajectories) == 8
        assert teacher == "recorded" or max(each.metrics["ne"] for each in flown.trajectories) <= 5
    assert caplog.text.count("7 episode(s) are odd") == 1
    code, printed, _ = gela("data", "validate", "--task", "aerial", "--data", tmp_path)
    assert code == 1
    assert [cause in line for cause, line in zip(ODD, printed.splitlines()[1:], strict=True)] == [True] * 7


def test_a_missing_scene_is_named_before_any_starts(tmp_path):
    data = write_split(tmp_path / "data", [episode("A", [1], scene=3), episode("B", [1], scene=9)])
    simulator = scene_folder(tmp_path / "scenes", [3])
    with pytest.raises(InputError, match=r"no env_9/LinuxNoEditor/AirVLN\.sh"):
        make(data, simulator=simulator)
    assert list(make(data, simulator=simulator, scenes=[3]).unwrapped.episode_ids) == ["A"]
    assert not list(tmp_path.rglob("starts"))


@pytest.mark.parametrize(
    ("simulator", "message"), [("embedded", "cannot be flown in the built-in"), ("ue4", "Unknown")]
)
def test_a_wrong_simulator_names_the_choices(tmp_path, simulator, message):
    with pytest.raises(InputError, match=f"{message}.*unreal://SCENES_FOLDER"):
        make(write_split(tmp_path, [episode("A", [1])]), simulator=simulator)


def test_the_originals_result_records_are_scored_from_their_trajectories(tmp_path):
    dataset = AerialDataset(write_split(tmp_path, [episode(name, [1, 1]) for name in "AB"]), "train")
    rows, path = [[0, 0, -70, 0, 0, 0, 1], [5, 0, -70, 0, 0, 0, 1]], tmp_path / "results.txt"
    path.write_text(
        json.dumps({"A": {"trajectory": rows, "success": 0}, "B": {"trajectory": rows, "is_collisioned": True}})
    )
    assert [each.metrics["sr"] for each in read_flights(path, FlightJudge(dataset))] == [1, 0]
    assert [each.metrics["sr"] for each in read_flights(path, FlightJudge(dataset), success="any_ending")] == [1, 1]
    path.write_text(json.dumps({"A": {"trajectory": [rows[0], [10, 0, -70]]}}))
    with pytest.raises(InputError, match=r"episode A: step 1 jumps 10\.0 m"):
        read_flights(path, FlightJudge(dataset), partial=True)


@pytest.mark.slow
def test_built_in_flights_are_long_roundabout_and_labelled():
    path = built_in_folder("val_unseen") / "val_unseen.json"
    episodes = json.loads(path.read_text())["episodes"]
    assert not {each["scene_id"] for each in episodes} & set(SPLITS["train"].scenes)
    assert {action for each in episodes for action in each["actions"]} == set(range(8))
    assert len({(each["trajectory_id"], each["instruction"]["instruction_text"]) for each in episodes}) == 3 * 320
    for each in episodes:
        track = np.array(each["reference_path"])[:, :2]
        assert np.hypot(*np.diff(track, axis=0).T).sum() > max(249, 1.19 * np.hypot(*track[-1] - track[0]))
        for phrase in each["phrases"]:
            colour = each["instruction"]["instruction_text"][slice(*phrase["span"])].split()[0]
            assert phrase["landmark"].startswith({"violet": "purple", "turquoise": "cyan"}.get(colour, colour))
            assert np.hypot(*track[phrase["steps"][1]] - np.mean(phrase["box"], axis=0)[:2]) < 29
    world = AERIAL.options(split="val_unseen", simulator="none").open()
    assert all((world.instruction(number) > 1).all() for number in range(len(episodes)))
    # Caches are keyed by the version, and published scores are for these very episodes.
    flown = json.dumps([[each["instruction"], each["actions"]] for each in episodes])
    assert (VERSION, hashlib.sha256(flown.encode()).hexdigest()[:12]) == (1, "0e30ba99bc86")
