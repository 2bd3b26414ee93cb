import json
import shutil

import gymnasium as gym
import h5py
import numpy as np
import pytest
from tests.toy import go

from gela_envs import InputError
from gela_training import evaluate


def box(view=12, x=270, y=190, width=100, height=100):
    return {"name": "lamp", "visible_pos": [view], "bbox2d": [[x, y, width, height]]}


HIDDEN = {"name": "lamp", "visible_pos": [], "bbox2d": []}
BOXES = {"A": {"0": HIDDEN}, "B": {"7": box()}, "C": {"7": box(15), "0": box(24, 540)}, "D": {"0": box()}, "E": {}}


@pytest.fixture
def errand(toy):
    toy.write("REVERIE/annotations/REVERIE_train.json", [toy.path(1, "ABCD", id="1_0", objId=0)])
    toy.write("R2R/objects/line.json", BOXES)
    return toy


def make(toy, **options):
    return gym.make("gela_envs:REVERIE-v0", **toy.options | options)


def name(env, info, object_id):
    _, reward, ended, _, info = env.step(14 + info["objects"].index(object_id))
    assert ended
    return reward, info["metrics"]


def test_worked_metrics_and_rewards(errand):
    env = make(errand)
    rewards, info = go(env, env.reset()[1], *"BEBC")
    assert (rewards, info["episode_id"], info["objects"]) == ([1, -1, 1, 1], "1_0_0", ["7", "0"])
    expected = {"tl": 8, "sr": 1, "osr": 1, "spl": 0.75, "spl_ref": 0.75, "rgs": 1, "rgspl": 0.75, "rgspl_ref": 0.75}
    assert name(env, info, "0") == (2, pytest.approx(expected))
    reward, wrong = name(env, go(env, env.reset()[1], *"BC")[1], "7")
    assert (reward, wrong["sr"], wrong["rgs"]) == (2, 1, 0)
    reward, near = name(env, go(env, env.reset()[1], "B")[1], "7")  # 2 m from a goal, but there is no 3 m rule
    assert (reward, near["sr"], near["osr"]) == (-2, 0, 0)
    assert go(env, env.reset()[1], *"BC", None)[1]["metrics"]["rgs"] == 0


def test_objects_are_seen_by_their_boxes_and_a_masked_one_only_costs_a_step(errand):
    env = make(errand)
    seen, info = env.reset()
    assert (seen["action_mask"][14:].any(), env.step(14)[1:4]) == (False, (0, False, False))
    info = go(env, info, "B")[1]
    seen = env.step(1 + info["candidates"].index("C"))[0]  # facing east
    assert (seen["action_mask"][14:17].tolist(), seen["object_view"][:2].tolist()) == ([1, 1, 0], [15, 24])
    assert np.degrees(seen["object_heading"][:2]) == pytest.approx([0, 36.9 - 90], abs=0.1)
    assert np.degrees(seen["object_elevation"][:2]) == pytest.approx([0, 24.8], abs=0.1)
    assert seen["object_size"][0] == pytest.approx([100 / 640, 100 / 480])
    assert "lamp" not in repr((seen, info))


def test_the_teacher_ends_in_sight_of_the_object_and_names_it(errand):
    def ends(**options):
        options = {"data": errand.root} | options
        walks = (evaluate("teacher", "reverie", "train", seed=seed, **options).trajectories[0] for seed in range(8))
        return {(each.route[-1][0], each.answer["object"]) for each in walks}

    assert (ends(), ends(teacher="goal")) == ({("D", "0")}, {("C", "0")})
    assert ends(teacher="any_goal") == {("C", "0"), ("D", "0")}
    assert ends(teacher="goal", max_objects=1) == {("C", None)}
    errand.write("REVERIE/annotations/REVERIE_train.json", [errand.path(1, "ABE", id="1_0", objId=0)])
    assert ends() == {("C", "0")}


@pytest.mark.parametrize("layout", ["official", "hamt"])
def test_every_layout_of_boxes_gives_the_same(errand, layout):
    def seen():
        env = make(errand)
        info = go(env, env.reset()[1], "B")[1]
        return env.step(1 + info["candidates"].index("C"))

    expected = seen()
    shutil.rmtree(errand.root / "R2R/objects")
    with pytest.raises(InputError, match="has no object boxes"):
        seen()
    if layout == "hamt":
        errand.write("REVERIE/annotations/BBoxes.json", {f"line_{name}": each for name, each in BOXES.items()})
    for viewpoint in BOXES if layout == "official" else ():
        errand.write(f"REVERIE/BBox/line_{viewpoint}.json", {viewpoint: BOXES[viewpoint]})
    np.testing.assert_equal(seen(), expected)


@pytest.mark.parametrize("maker", ["hamt", "duet"])
def test_objects_come_from_a_feature_file(errand, maker):
    values, path = np.random.default_rng(0).random((2, 1768), np.float32), errand.root / "objects.hdf5"
    geometry = {
        "hamt": {"viewindexs": [15, 12], "bboxes": [[270, 190, 100, 100], [288, 216, 64, 48]]},
        "duet": {"directions": [[np.pi / 2, 0], [0, 0]], "sizes": [[100, 100], [64, 48]]},
    }
    with h5py.File(path, "w") as file:
        file.create_dataset("line_A", data=values).attrs.update(geometry[maker] | {"obj_ids": ["9", "0"]})
    seen, info = (env := make(errand, object_features=path)).reset()
    assert (info["objects"], seen["object_view"][:2].tolist()) == (["9", "0"], [15, 12])
    np.testing.assert_allclose(seen["object_heading"][:2], [np.pi / 2, 0], atol=1e-6)
    np.testing.assert_allclose(seen["object_size"][1], [0.1, 0.1])
    np.testing.assert_array_equal(seen["object_features"][:3], [*values[:, :768], np.zeros(768)])
    assert name(env, info, "0")[1]["rgs"] == 1  # wherever it stands
    by_row = make(errand, object_features=path, observation="indices").unwrapped
    table = by_row.world.object_features.values
    np.testing.assert_array_equal(table[by_row.reset()[0]["object_row"]], seen["object_features"])
    with pytest.raises(InputError, match="obj_ids"):
        make(errand, object_features=errand.features)


def test_an_object_that_no_box_shows_is_named(errand, gela):
    errand.write("REVERIE/annotations/REVERIE_train.json", [errand.path(1, "AB", id="1_5", objId=5)])
    code, printed, _ = gela("data", "validate", "--task", "reverie", "--data", errand.root)
    assert (code, "record 1" in printed, "object 5 nowhere" in printed) == (1, True, True)


def test_the_leaderboard_file_has_whole_numbers_and_scores_as_it_ran(gela, tmp_path):
    for baseline, split in (("random", "val_seen"), ("stop", "val_seen"), ("random", "test")):
        where, path = ["--task", "reverie", "--split", split, "--json"], tmp_path / f"{baseline}.json"
        ran = json.loads(gela("eval", baseline, *where, "--out", path)[1])
        named = {record["predObjId"] for record in json.loads(path.read_text())}
        assert (named == {-1}) == (baseline == "stop")
        assert set(map(type, named)) == {int}
        if split != "test":
            assert json.loads(gela("score", path, *where)[1]) == pytest.approx(ran)


@pytest.mark.parametrize("file", ["reverie_results.json", "reverie_results_duet.json"])
def test_scores_equal_the_original_evaluators(gela, reference, tmp_path, file):
    golden = reference / "golden" / "more-tasks"
    (tmp_path / "R2R").symlink_to(reference / "data" / "R2R")
    (tmp_path / "REVERIE" / "annotations").mkdir(parents=True)
    shutil.copy(golden / "REVERIE_val_seen.json", tmp_path / "REVERIE" / "annotations")
    expected = json.loads((golden / "reverie_expected.json").read_text())
    ours = json.loads(
        gela("score", golden / file, *(["--task", "reverie", "--split", "val_seen", "--json", "--data"]), tmp_path)[1]
    )
    theirs = dict(zip(("tl", "sr", "osr", "spl", "rgs", "rgspl"), expected["official"].values(), strict=True))
    theirs |= {f"{name}_ref": expected["duet"][name] / 100 for name in ("spl", "rgspl")}
    assert ours == pytest.approx(theirs | {"episodes": 152}, abs=1e-6)


def test_the_real_val_unseen_has_its_episodes_and_two_spls(real_data):
    taught = evaluate("teacher", "reverie", "val_unseen", data=real_data)
    assert (len(taught.trajectories), taught.metrics["rgs"], taught.metrics["spl_ref"]) == (3521, 1, pytest.approx(1))
    assert sum(each.metrics["spl"] < 1 - 1e-9 for each in taught.trajectories) == 25
