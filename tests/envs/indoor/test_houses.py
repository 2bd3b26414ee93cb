import hashlib
import json

import numpy as np

from gela_envs.indoor.data.views import views_under
from gela_envs.indoor.houses import VERSION, built_in_root
from gela_envs.indoor.houses.plan import House, Spot, Thing, build_house
from gela_envs.indoor.houses.sight import Sight
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.vocabulary import Vocabulary


def room_with(*objects):
    """An eye at the origin, and a wall 3 m to its north."""
    house, room = House("test"), Thing("room", "gym")
    house.add_box(room, (-9, 3, -9), (9, 3.1, 9))
    house.spots.append(Spot((0, 0, 0), (room,)))
    for thing, (x, y) in objects:
        house.add_box(thing, (x - 0.3, y - 0.3, -0.3), (x + 0.3, y + 0.3, 0.3))
    return Sight(house)


def test_a_feature_depends_only_on_what_its_view_shows():
    lamp = Thing("object", "lamp", "red")
    empty, hidden, shown = (room_with(*objects).features()[0] for objects in ([], [(lamp, (0, 5))], [(lamp, (2, 0))]))
    np.testing.assert_array_equal(hidden, empty)
    assert set(np.flatnonzero((shown != empty).any(axis=1)) % 12) == {2, 3, 4}


def test_boxes_cross_the_seam():
    lamp = Thing("object", "lamp", "red")
    x1, y1, x2, y2 = room_with((lamp, (0, 2))).box(0, lamp)
    np.testing.assert_allclose([x1, y1, x2, y2], [2 - 1 / 18, 0.5 - 1 / 18, 1 / 18, 0.5 + 1 / 18], atol=0.01)
    assert np.flatnonzero(views_under((1.95, 0.45, 0.10, 0.55))).tolist() == [12, 13]


def test_houses_are_connected_and_hold_look_alikes():
    for seed in range(5):
        house = build_house(f"another-{seed}")
        looks = [thing.look for thing in set(house.owners) if thing.sort == "object"]
        assert np.isfinite(house.building().distances).all()
        assert len({name for _, name in looks}) < len(set(looks)) > len({colour for colour, _ in looks})


def test_unseen_houses_and_seen_routes_are_new():
    train, seen, unseen = (R2R.read_split(None, split) for split in ("train", "val_seen", "val_unseen"))
    assert set(seen.scans) == set(train.scans)
    assert not set(unseen.scans) & set(train.scans)

    def routes(data):
        return {(scan, *data.episodes.references.row(row)) for row, scan in enumerate(data.episodes.buildings)}

    assert not routes(seen) & routes(train)


def test_each_label_marks_its_phrases_tokens_and_some_views():
    tokens = np.array(Vocabulary.load(built_in_root()).tokens)
    lines = (built_in_root() / "R2R/annotations/pretrain/val_unseen_gel.jsonl").read_text().splitlines()
    phrases = 0
    for record in map(json.loads, lines):
        for j, ids in enumerate(record["instr_encodings"]):
            for s, phrase in enumerate(record["text_spans"][j]):
                assert " ".join(tokens[ids][np.array(record["text_tokenid_indices"][j][s], bool)]) == phrase
                assert any(record["landmark_patches_coords"][j][s][0])
                phrases += 1
    assert phrases > 3 * 3 * len(lines)


def test_the_version_changes_with_the_output():
    """Caches are keyed by the version, and published scores are for these very episodes."""
    digest = hashlib.sha256((built_in_root() / "R2R/annotations/R2R_val_unseen.json").read_bytes()).hexdigest()
    assert (VERSION, digest[:12]) == (1, "c47dbc3755ee")
