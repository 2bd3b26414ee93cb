import json
from string import ascii_lowercase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gela_envs import Behaviour, InputError, rollout
from gela_envs.contracts.landmarks import LabelRequest
from gela_envs.indoor.data.views import seen_from, views_under, width
from gela_envs.indoor.houses import VOCABULARY_FILE
from gela_envs.indoor.labels.gel import GelLabels
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.vocabulary import SPECIAL_TOKENS, Vocabulary


def views(*marked):
    return [int(view in marked) for view in range(36)]


def line(**changes):
    """As published: "towel" has two boxes, and "left bathroom" one."""
    return {
        "scan": "line",
        "path": list("ABCD"),
        "path_viewindex": [12, 15, 15, 15],
        "instr_ids": ["1_0"],
        "instr_encodings": [[2, 5, 9, 6, 10, 3]],
        "text_tokenid_indices": [[[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]]],
        "landmark_source_pano_indices": [[[0, 1], [3]]],
        "landmark_bbox_coords": [[[[1.95, 0.45, 0.1, 0.55], [1, 0.4, 1.1, 0.6]], [[0.2, 0.3, 0.6, 0.7]]]],
        "landmark_patches_coords": [[[views(12, 13), views(18)], [views(1, 2)]]],
    } | changes


@pytest.fixture
def read(toy):
    toy.vocabulary.write_text(toy.vocabulary.read_text() + "\nbathroom")
    toy.r2r("train", [toy.path(1, "ABCD", instructions=["Go towel left bathroom"])])

    def read(text, kind="all", **options):
        (path := toy.root / "train_gel.jsonl").write_bytes(text.encode())
        world = R2R.options(**toy.options, **options).open()
        labels = GelLabels(path, world, kind)
        sightings = labels.of(next(rollout(world, None, [0], Behaviour())))
        return [(each.step, each.words.tolist(), each.views.tolist()) for each in sightings], labels.skipped

    return read


TOWELS, BATHROOM = [(0, [2], [12, 13]), (1, [2], [18])], [(3, [3, 4], [1, 2])]


@pytest.mark.parametrize(("kind", "expected"), [("all", TOWELS + BATHROOM), ("object", TOWELS), ("scene", BATHROOM)])
def test_each_box_is_a_sighting_with_the_stored_views(read, kind, expected):
    assert read(json.dumps(line()), kind) == (expected, {})
    assert read(f"\ufeff\r\n{json.dumps(line(notes='café'))}\r\n\r\n", kind) == (expected, {})


def test_a_box_may_lie_a_hair_past_the_edge(read):
    boxes = [[[[1.95, 0.45, 2.0000002, 1.0000001], [1, -1e-7, 1.1, 0.6]], [[0.2, 0.3, 0.6, 0.7]]]]
    assert read(json.dumps(line(landmark_bbox_coords=boxes))) == (TOWELS + BATHROOM, {})


def test_a_phrase_carries_over_from_a_text_that_annotators_corrected(toy, read):
    (toy.root / VOCABULARY_FILE).parent.mkdir(parents=True, exist_ok=True)
    (toy.root / VOCABULARY_FILE).write_text(toy.vocabulary.read_text())
    toy.r2r("train", [toy.path(1, "ABCD", instructions=["Go go towel left bath room"])])
    masks = [[[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]]]
    towels = [(step, [3], seen) for step, _, seen in TOWELS]
    assert read(json.dumps(line(text_tokenid_indices=masks))) == ([*towels, (3, [4, 5, 6], [1, 2])], {})


def test_labels_are_found_where_their_authors_say_to_put_them(toy, read):
    toy.write("R2R/annotations/GELR2R/train_gel.jsonl", line())
    world = R2R.options(**toy.options).open()
    assert R2R.landmarks(world, LabelRequest(None, "all", None, "")).counts.tolist() == [3]
    assert list(R2R.read_split(toy.root, "pretrain/train_gel").ids) == ["1_0"]


def test_what_cannot_be_used_is_skipped_and_counted(read):
    no_words = line(text_tokenid_indices=[[[0] * 6, [0, 0, 0, 1, 1, 0]]])
    assert read(json.dumps(no_words)) == (BATHROOM, {"an empty phrase mask": 2})
    no_views = line(landmark_patches_coords=[[[views(12, 13), views(18)], [views()]]])
    assert read(json.dumps(no_views)) == (TOWELS, {"an empty view mask or box": 1})
    assert read(json.dumps(line()), max_tokens=4) == (TOWELS, {"a phrase beyond the token limit": 1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text_tokenid_indices": [[[0, 1], [0, 1]]]}, "mask has 2 entries, for 6 ids"),
        ({"landmark_bbox_coords": [[[[0, 0, 1, 1]] * 2, [[200, 300, 600, 700]]]]}, "out of range"),
        ({"landmark_source_pano_indices": [[[0, 1], [4]]]}, "index 4 is not on a path of 4"),
        ({"landmark_source_pano_indices": [[[0], [3]]]}, "one for each box"),
        ({"landmark_patches_coords": [[[[1], [1]], [[1]]]]}, "each of the 36 views"),
        ({"landmark_bbox_coords": None}, "landmark_bbox_coords"),
        ({"instr_ids": ["7_0"]}, "7_0"),
        ({"path": list("ABED")}, "another path"),
    ],
)
def test_a_bad_label_is_reported_by_line(read, changes, message):
    with pytest.raises(InputError, match=rf"train_gel\.jsonl, line 3: .*{message}"):
        read(f"{json.dumps(line())}\n\n{json.dumps(line(**changes))}")


def test_the_houses_labels_name_the_same_words_in_a_vocabulary_of_letters():
    def phrases(tokenizer):
        world = R2R.options(split="val_seen", tokenizer=tokenizer, max_tokens=1000).open()
        labels = GelLabels(world.dataset.root / "R2R/annotations/pretrain/val_seen_gel.jsonl", world)
        return [
            world.vocabulary.words(world.tokens.row(world.find(walk.episode_id))[each.words])
            for walk in rollout(world, None, range(20), Behaviour())
            for each in labels.of(walk)
        ]

    letters = Vocabulary((*SPECIAL_TOKENS, *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)))
    assert phrases(letters) == phrases(None) != []


def test_a_box_across_the_seam_covers_the_views_on_both_sides():
    assert views_under((1.95, 0.45, 0.10, 0.55)) == views(12, 13)
    assert views_under((1.8, 0.0, 0.05, 0.3)) == views(35, 24)


@given(st.floats(0, 1.99), st.floats(0.01, 1.9), st.integers(0, 11))
def test_turning_the_agent_turns_a_boxs_views(left, across, column):
    box = (left, 0.45, (left + across) % 2, 0.55)
    turned = seen_from(box, column * np.pi / 6)
    assert width(turned) == pytest.approx(across)
    assert views_under(turned)[12:24] == np.roll(views_under(box)[12:24], 6 - column).tolist()
