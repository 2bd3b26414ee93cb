"""Annotations, graphs and features as users have them, sound or not."""

import base64
import copy
import json
import tracemalloc
from unittest.mock import patch

import gymnasium as gym
import h5py
import numpy as np
import pytest

from gela_envs import InputError, find_task
from gela_envs.indoor.data.caption_features import CaptionFeatures
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.features import EDITED_FILES, FeatureTable
from gela_envs.indoor.data.graph import Building


def make(toy, **changes):
    return gym.make("gela_envs:R2R-v0", **toy.options | changes)


def test_a_building_is_read_once(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("GELA_CACHE", str(tmp_path / "cache"))
    with patch.object(Building, "read", wraps=Building.read) as read:
        make(toy)
    assert read.call_count == 1


def test_a_file_saved_on_windows_with_extra_keys_reads_the_same(toy):
    clean = make(toy).reset()
    records = [toy.path("1", "ABCD", heading="0", note="é")]
    toy.annotations.write_text(json.dumps(records, indent=1).replace("\n", "\r\n") + "\r\n\r\n", encoding="utf-8-sig")
    np.testing.assert_equal(make(toy).reset(), clean)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scan": "nowhere"}, r"record 2 \(episode 2_0\): unknown scan. Put nowhere_connectivity.json"),
        ({"path": ["A", "Q"]}, "record 2 .* 'Q' is not an included viewpoint"),
        ({"path": ["A", "C"]}, "record 2 .* jumps from A to C"),
        ({"path": []}, r"record 2: .*\$.path"),
        ({"path_id": 1}, "record 2 .* record 1 has the same id"),
        ({"heading": "north"}, r"record 2: .*\$.heading"),
        ({"instr_encodings": []}, "record 2: 1 instructions but 0"),
    ],
)
def test_a_bad_record_is_named(toy, changes, message):
    toy.r2r("train", [toy.path(1, "AB"), toy.path(2, "AB") | changes])
    with pytest.raises(InputError, match=f"R2R_train.json, {message}"):
        make(toy)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": "val_sen"}, "Did you mean 'val_seen'"),
        ({"data": "missing"}, "holds no annotation files"),
        ({"features": None}, "Real data needs features"),
        ({"features": "missing.hdf5"}, "no such feature file"),
        ({"observation": "pixels"}, "The choices are: features, indices"),
    ],
)
def test_a_bad_argument_is_named(toy, changes, message):
    with pytest.raises(InputError, match=message):
        make(toy, **changes)


@pytest.mark.parametrize("name", ["annotations", "graph", "features"])
def test_a_cut_off_file_is_named(toy, name):
    path = getattr(toy, name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{path.name} is (not whole|a damaged)"):
        make(toy)


def test_a_viewpoint_without_features_is_named(toy):
    write_features(toy.features, (("line", name, toy.values[name]) for name in "ABDE"))
    with pytest.raises(InputError, match="no features for viewpoint line_C"):
        make(toy)


def test_a_viewpoint_of_another_width_is_named(toy):
    write_features(toy.features, [("line", "A", np.zeros((36, 8))), ("line", "B", np.zeros((36, 9)))])
    with pytest.raises(InputError, match=r"line_B has shape \(36, 9\)"):
        make(toy)


def test_tsv_and_hdf5_give_the_same_panoramas(toy):
    lines = (f"line\t{name}\t640\t480\t60\t{base64.b64encode(v.tobytes()).decode()}" for name, v in toy.values.items())
    (toy.root / "features.tsv").write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-8-sig")
    for features in (toy.features, toy.root / "features.tsv"):
        np.testing.assert_equal(make(toy, features=features).reset()[0]["panorama"], toy.values["A"])


def test_hamts_logits_are_left_out(tmp_path):
    values = np.random.default_rng(0).random((36, 1768))
    with h5py.File(tmp_path / "vit.hdf5", "w") as file:
        file["scan_view"] = values
    np.testing.assert_equal(FeatureTable(tmp_path / "vit.hdf5").panoramas(np.arange(1))[0], values[:, :768].astype("f"))


def test_mixing_flips_a_coin_for_each_whole_observation(toy):
    write_features(toy.root / EDITED_FILES["st"], (("line", name, -values) for name, values in toy.values.items()))
    env = make(toy, mix_features="st", max_steps=400)
    env.reset(seed=0)
    signs = np.array([np.sign(env.step(13)[0]["panorama"]).mean() for _ in range(400)])
    assert set(signs) == {-1, 1}
    assert abs(signs.mean()) < 0.2


def test_prevalent_is_mapped_and_not_held(toy):
    records = [
        toy.path(n, "ABCD", instructions=["go " * 50], instr_encodings=[[101, n + 1, 102]]) for n in range(20000)
    ]
    size = toy.r2r("prevalent_aug_train_enc", records).stat().st_size
    make(toy, split="prevalent", tokenizer=None).reset()
    tracemalloc.start()
    env = make(toy, split="prevalent", tokenizer=None)
    seen, info = env.reset(seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen["instruction"][:4].tolist() == [101, int(info["episode_id"][:-2]) + 1, 102, 0]
    assert peak < size / 10


def test_hamts_cvdn_file_needs_no_official_one(toy):
    record = {"instr_id": 3, "scan": "line", "target": "towel", "dialog_history": [], "start_pano": "B"}
    record |= {"start_heading": 1.6, "instr_encoding": [101, 7, 102], "end_panos": ["D"]}
    toy.write("CVDN/annotations/ndh/train_enc.json", [record | {"nav_steps": list("ABCD"), "nav_idx": 1}])
    seen, info = gym.make("gela_envs:CVDN-v0", data=toy.root, features="none").reset()
    assert (info["episode_id"], info["viewpoint"], info["view_index"], seen["instruction"][1]) == ("3", "B", 15, 7)


def test_a_captions_words_fall_in_the_views_that_look_its_way(toy):
    captions = ["down: a floor\nmiddle: a wall\ntop: a ceiling"] * 8
    captions[2] = "down: a floor\r\nmiddle: a wall\r\ntop: a Chandelier"
    features = CaptionFeatures(toy.write("captions/line.json", {"A": captions}).parent, width=6)
    ((_, _, views),) = features
    column = views[:, features.words.index("chandelier")]
    assert (np.flatnonzero(column).tolist(), column.argmax()) == ([14, 15, 16, 26, 27, 28], 27)
    with pytest.raises(InputError, match="viewpoint A: expected 8 captions"):
        CaptionFeatures(toy.write("captions/line.json", {"A": captions[1:]}).parent, width=6)


def test_langnavs_words_join_the_captions_as_vectors(toy):
    folder = toy.write("captions/line.json", {"A": ["down: a wall\nmiddle: a wall\ntop: a wall"] * 8}).parent
    views = {str(view): {"global_cap": "A Sofa" if view == 15 else "a wall", "dense_cap": []} for view in range(36)}
    views["3"]["dense_cap"] = [{"obj_class": "couch", "coordinates": "0 0 9 9", "confidence": "0.9"}]
    beside = toy.write("views/line.json", {"A": views}).parent
    bags = CaptionFeatures(folder, 3, beside)
    ((_, _, columns),) = bags
    sofa, couch = (columns[:, bags.words.index(word)] for word in ("sofa", "couch"))
    assert (np.flatnonzero(sofa > 1e-3).tolist(), sofa.argmax()) == ([2, 3, 4, 14, 15, 16, 26, 27, 28], 15)
    assert np.flatnonzero(couch).tolist() == [3]
    ((_, _, vectors),) = CaptionFeatures(
        folder, 3, beside, lambda words: np.array([[word != "wall", word == "wall"] for word in words], "f")
    )
    assert (vectors.shape, (vectors[[3, 15], 0] > 0).all(), vectors[21, 0] < 0) == ((36, 2), True, True)
    for content, message in (({"B": views}, "lacks viewpoint A"), ({"A": {"0": views["0"]}}, 'the views "0" to "35"')):
        with pytest.raises(InputError, match=message):
            CaptionFeatures(folder, 3, toy.write("views/line.json", content).parent)


def test_nobody_can_change_the_candidates_that_a_later_step_shows(toy):
    single, batch = make(toy), gym.make_vec("gela_envs:R2R-v0", 2, **toy.options)
    single.reset()[1]["candidates"].append("mine")
    shared = batch.reset()[1]["candidates"][0]
    with pytest.raises(TypeError, match="Change a copy"):
        shared.append("mine")
    copy.deepcopy(shared).append("mine")
    assert single.reset()[1]["candidates"] == shared == ["B"]


def test_a_record_for_each_instruction_keeps_its_id_as_written(toy):
    route = {"scan": "line", "path": list("ABCD"), "heading": 0}
    records = [
        route | {"path_id": 7, "instr_id": "7_2", "instruction": "go left", "instr_encoding": [2, 5, 6, 3]},
        route | {"instr_id": 31, "instruction": "go right", "instructions": ["a", "b", "c"]},
        route | {"path_id": 7, "instr_id": "7_1", "instructions": ["go"]},
    ]
    toy.r2r("flat", records)
    toy.write("REVERIE/annotations/REVERIE_flat.json", records)
    toy.write("REVERIE/annotations/BBoxes.json", {})
    toy.write("R4R/annotations/R4R_flat.json", records)
    for task in ("r2r", "reverie", "r4r"):
        dataset = find_task(task).read_split(toy.root, "flat")
        assert (list(dataset.ids), list(dataset.texts)) == (["7_2", "31", "7_1"], ["go left", "go right", "go"])
    toy.r2r("flat", [route | {"instruction": "go"}])
    with pytest.raises(InputError, match=r"record 1: give .* an `instr_id` and an `instruction`"):
        find_task("r2r").read_split(toy.root, "flat")
