import json

import pytest
from tests.hub import require_model

from gela_envs.language.hub import PHRASE_MODEL

TEXT = "Walk past the red couch and the piano, then stop in the kitchen."


@pytest.fixture
def ground(gela, toy):
    """A sofa to the south of A, and another beside D, by which the instruction has moved on."""
    require_model(PHRASE_MODEL)
    for split in ("train", "val_unseen"):
        toy.r2r(split, [toy.path(1, "ABCD", instructions=[TEXT])])
    things = {"A": {4: "a red sofa"}, "B": {}, "C": {}, "D": {0: "a sofa", 2: "a kitchen"}}
    captions = {
        node: [f"down: a floor\nmiddle: {seen.get(way, 'a wall')}\ntop: a ceiling" for way in range(8)]
        for node, seen in things.items()
    }
    toy.write("R2R/captions/line.json", captions)
    sofa = {"name": "sofa", "visible_pos": [18], "bbox2d": [[270, 200, 100, 80]]}
    at_the_end = {"2": sofa | {"visible_pos": [12]}, "3": sofa | {"name": "kitchen"}}  # no object's box is a room's
    toy.write("R2R/objects/line.json", {"A": {"1": sofa}, "D": at_the_end})
    views = {node: {str(view): {"global_cap": "", "dense_cap": []} for view in range(36)} for node in "ABCD"}
    for node, view, corners, sure in (
        ("A", 18, "270 200 370 280", 0.9),
        ("A", 17, "520 200 600 280", 0.6),
        ("A", 12, "0 0 640 480", 0.4),
    ):
        views[node][str(view)]["dense_cap"] = [{"obj_class": "couch", "coordinates": corners, "confidence": str(sure)}]
    toy.write("R2R/views/line.json", views)
    out = toy.root / "labels" / "train_gel.jsonl"
    command = ["data", "ground", "--data", toy.root, "--tokenizer", toy.vocabulary, "--out", out, "--json"]
    return lambda *flags: (*gela(*command, *flags), out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "found", "box"),
    [
        ("captions", {"red couch": [0], "kitchen": [3]}, [0.875, 0.4167, 1.125, 0.5833]),
        ("objects", {"red couch": [0]}, [0.9619, 0.4695, 1.0381, 0.5305]),
        ("views", {"red couch": [0]}, [0.9619, 0.4695, 1.0381, 0.5305]),
    ],
)
def test_a_phrase_gets_its_synonyms_box_at_the_right_step(ground, source, found, box):
    _, printed, _, out = ground("--source", source)
    line = json.loads(out.read_text())
    assert dict(zip(line["text_spans"][0], line["landmark_source_pano_indices"][0], strict=True)) == found
    assert line["landmark_bbox_coords"][0][0] == [pytest.approx(box, abs=1e-4)]
    assert line["action_viewindex"] == [15, 15, 15, -1]
    assert (json.loads(printed)["phrases"], json.loads(printed)["labelled_phrases"]) == (3, len(found))
    assert "already exists" in ground("--source", source)[2]


@pytest.mark.slow
def test_true_objects_never_label_unseen_buildings(ground):
    code, _, errors, out = ground("--source", "objects", "--split", "val_unseen")
    assert (code, "training buildings only" in errors, out.exists()) == (2, True, False)
