"""REVERIE's version 2, whose boxes list far objects too. The lamp is seen from B, C and D, but is near only C and D."""

import json
import shutil

import gymnasium as gym
import pytest
from tests.toy import POSITIONS, go

from gela_envs import InputError, find_task
from gela_training import evaluate

REVERIE = find_task("reverie")
BOX = [270, 190, 100, 100]
LAMP = {"5": {"name": "lamp", "visible_pos": [15], "bbox2d": [BOX]}}
ANNOTATIONS, POSITION_FILE = "REVERIE/annotations/REVERIE_val_unseen.json", "REVERIE/annotations/objpos.json"


@pytest.fixture
def errand(toy):
    toy.write(ANNOTATIONS, [toy.path(1, "ABCD", id="1_5", objId=5)])
    toy.write(POSITION_FILE, {"line": {"5": [4.5, 0, 2]}})  # from B, 2.5 m across but 3.2 m in all
    return toy


def write_boxes(toy, folder, seen_from="BCD", by_view=False):
    for viewpoint in POSITIONS:
        content = {viewpoint: LAMP if viewpoint in seen_from else {}}
        if by_view:
            content = {str(view): {} for view in range(36)}
            content["15"] = {"5": {"name": "lamp", "bbox2d": BOX, "pixels": 9}} if viewpoint in seen_from else {}
        toy.write(f"{folder}/line_{viewpoint}.json", content)


def goals(toy):
    """Where a result file may end, and succeed."""
    options, found = REVERIE.options(data=toy.root, split="val_unseen"), ""
    for walk in ("A", "AB", "ABC", "ABCD"):
        path = toy.write("results.json", [{"instr_id": "1_5_0", "trajectory": list(walk), "predObjId": 5}])
        found += walk[-1] * int(REVERIE.score_file(path, options)[0].metrics["sr"])
    return found


@pytest.mark.parametrize("by_view", [False, True])
@pytest.mark.parametrize(
    "folder", ["REVERIE/BBox", "REVERIE/BBoxes_v2", "REVERIE/annotations/BBoxes_v2", "REVERIE/Grounding_BBoxes_v2"]
)
def test_a_goal_sees_the_object_and_is_within_3_m_of_it(errand, folder, by_view):
    errand.write("R2R/objects/line.json", {"D": LAMP})  # version 1's, which are passed over
    write_boxes(errand, folder, by_view=by_view)
    assert goals(errand) == "CD"


def test_environments_and_teachers_have_the_same_goals(errand):
    write_boxes(errand, "REVERIE/BBoxes_v2")
    env = gym.make("gela_envs:REVERIE-v0", split="val_unseen", **errand.options)
    info = go(env, env.reset()[1], "B")[1]
    assert (info["objects"], go(env, info, None)[0]) == ([], [-2])
    info = go(env, env.reset()[1], "B", "C")[1]
    assert (info["objects"], go(env, info, None)[0]) == (["5"], [2])
    (taught,) = evaluate("teacher", "reverie", "val_unseen", data=errand.root, teacher="goal").trajectories
    assert (taught.route[-1][0], taught.metrics["rgs"]) == ("C", 1)
    assert errand.root / POSITION_FILE in env.unwrapped.world.files
    assert REVERIE.published_scores("val_unseen", errand.root) == {}


def test_a_moved_object_moves_the_goals_and_what_is_offered(errand):
    def offered_at_b():
        env = gym.make("gela_envs:REVERIE-v0", split="val_unseen", **errand.options)
        return go(env, env.reset()[1], "B")[1]["objects"]

    write_boxes(errand, "REVERIE/BBox")
    assert (goals(errand), offered_at_b()) == ("CD", [])
    errand.write(POSITION_FILE, {"line": {"5": [1, 0, 0]}})  # exactly 3 m from C
    assert (goals(errand), offered_at_b()) == ("BC", ["5"])
    errand.write(POSITION_FILE, {"line": {}})
    with pytest.raises(InputError, match="no position for object 5 of scan line"):
        goals(errand)


@pytest.mark.parametrize(("folder", "by_view"), [("REVERIE/BBoxes_v2", False), ("REVERIE/BBox", True)])
def test_version_2s_boxes_need_its_positions(errand, folder, by_view):
    (errand.root / POSITION_FILE).unlink()
    write_boxes(errand, folder, by_view=by_view)
    with pytest.raises(InputError, match=r"version 2.*objpos\.json"):
        goals(errand)


def test_boxes_that_show_an_object_from_far_do_not_pass_for_version_1s(errand):
    (errand.root / POSITION_FILE).unlink()
    errand.building("line", POSITIONS | {"D": (9, 0, 0)}, ("AB", "BC", "CD", "BE"))
    write_boxes(errand, "REVERIE/BBox")
    with pytest.raises(InputError, match=r"7\.0 m apart.*objpos\.json"):
        goals(errand)


def test_version_1s_annotations_take_only_version_1s_boxes(errand):
    errand.write(ANNOTATIONS, [errand.path(1, "ABCD", id="1_5", objId=5, instructions_l=["walk on"])])
    write_boxes(errand, "REVERIE/BBoxes_v2")
    with pytest.raises(InputError, match="no object boxes of version 1"):
        goals(errand)
    errand.write("R2R/objects/line.json", {"B": LAMP, "D": LAMP})
    assert goals(errand) == "BD"
    assert "DUET" in REVERIE.published_scores("val_unseen", errand.root)


def test_the_official_test_split_is_known_by_its_episodes(real_data, tmp_path):
    """Its records have the same fields in both versions."""
    (tmp_path / "R2R").symlink_to(real_data / "R2R")
    (folder := tmp_path / "REVERIE" / "annotations").mkdir(parents=True)
    shutil.copy(real_data / "REVERIE/annotations/REVERIE_test.json", folder)
    (folder / "objpos.json").write_text(json.dumps({}))
    assert REVERIE.boxes(tmp_path, folder / "REVERIE_test.json").version == 1
