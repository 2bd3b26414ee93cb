"""Files that have R2R's layout, but another benchmark's rules."""

import json

import pytest

from gela_envs import InputError, find_task

WALK = {"instr_id": "1_0", "trajectory": [["A", 0, 0]]}
DIALOG = {"inst_idx": 3, "scan": "line", "target": "towel", "dialog_history": [], "end_panos": ["C"]}
DIALOG |= {"start_pano": {"pano": "A", "heading": 0}, "planner_path": list("ABC")}
GUIDE = {"instruction_id": 1, "scan": "line", "path": list("AB"), "heading": 0, "instruction": "go", "language": "en"}


def score(gela, toy, task, split, walk=WALK):
    return gela(
        "score", toy.write("walks.json", [walk]), "--task", task, "--data", toy.root, "--split", split, "--json"
    )


@pytest.mark.parametrize(
    ("field", "value", "benchmark"),
    [
        ("midstop", "C", "R2R-Back"),
        ("first_path_id", 0, "R4R"),
        ("objId", 0, "REVERIE"),
        ("end_panos", ["A", "B"], "CVDN"),
        ("end_image_ids", ["A"], "SOON"),
        ("human", [{"human_viewpoint": "B"}], "HA-R2R"),
    ],
)
def test_another_benchmarks_file_is_not_scored_as_r2r(gela, toy, field, value, benchmark):
    code, _, errors = score(gela, toy, "r2r", toy.write("theirs.json", [toy.path(1, "ABCBA", **{field: value})]))
    assert (code, f"theirs.json, record 1: `{field}` is a field of {benchmark}" in errors) == (2, True)


@pytest.mark.parametrize("task", ["r4r", "reverie", "cvdn", "rxr"])
def test_no_task_passes_over_a_midstop(toy, task):
    back = {"midstop": "C"}
    toy.r2r("train", [toy.path(1, "ABCBA") | back])
    toy.write("REVERIE/annotations/REVERIE_train.json", [toy.path(1, "ABCBA", id="1") | back])
    toy.write("R2R/objects/line.json", {"A": {}})
    toy.write("CVDN/annotations/train.json", [DIALOG | back])
    toy.write("RxR/annotations/rxr_train_guide.jsonl", GUIDE | back)
    with pytest.raises(InputError, match="`midstop` is a field of R2R-Back"):
        find_task(task).read_split(toy.root, "train")


def test_r2r_backs_results_are_not_scored_on_r2rs_episodes_of_the_same_ids(gela, toy):
    assert score(gela, toy, "r2r", "train")[0] == 0
    code, _, errors = score(gela, toy, "r2r", "train", WALK | {"midstop": None})
    assert (code, "R2R-Back" in errors) == (2, True)


def test_r4r_scores_the_file_that_r2r_refuses(gela, toy):
    split = toy.write("joined.json", [toy.path(1, "ABCBA", first_path_id=4, second_path_id=9)])
    there_and_back = WALK | {"trajectory": list("ABCBA")}
    assert json.loads(score(gela, toy, "r4r", split, there_and_back)[1])["spl"] == 1
    assert "Use the task r4r" in score(gela, toy, "r2r", split, there_and_back)[2]


def test_a_field_that_only_has_the_same_name_is_passed_over(gela, toy):
    assert score(gela, toy, "r2r", toy.write("mine.json", [toy.path(1, "AB", human=True, midstop=None)]))[0] == 0
