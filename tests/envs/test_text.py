import json

import numpy as np
import pytest

from gela_envs import InputError, find_task
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.vocabulary import Vocabulary, cut_and_pad


def test_every_id_of_r2rs_encoded_file(real_data):
    dataset = R2R.read_split(real_data, "val_seen")
    tokens = dataset.tokens(Vocabulary.load(real_data / "bert"))
    records = json.loads((real_data / "R2R/annotations/R2R_val_seen_enc.json").read_text())
    expected = {f"{each['path_id']}_{j}": ids for each in records for j, ids in enumerate(each["instr_encodings"])}
    assert dataset.source.path.name == "R2R_val_seen.json"
    assert {name: tokens.row(row).tolist() for row, name in enumerate(dataset.ids)} == expected


def test_every_id_of_cvdns_encoded_file(real_data):
    dataset = find_task("cvdn").read_split(real_data, "val_unseen")
    tokens = dataset.tokens(Vocabulary.load(real_data / "bert" / "vocab.txt"))
    records = json.loads((real_data / "CVDN/annotations/val_unseen_enc.json").read_text())
    expected = {str(each["instr_id"]): each["instr_encoding"] for each in records}
    assert dataset.source.path.name == "val_unseen.json"
    assert {name: tokens.row(row).tolist() for row, name in enumerate(dataset.ids)} == expected


@pytest.mark.parametrize(
    ("keep", "style", "expected"),
    [
        ("start", "hamt", [101, 1, 2, 3]),
        ("end", "hamt", [2, 3, 4, 102]),
        ("start", "keep_ends", [101, 1, 2, 102]),
        ("end", "keep_ends", [101, 3, 4, 102]),
    ],
)
def test_truncation(keep, style, expected):
    texts = np.array([0, 6, 9]), np.array([101, 1, 2, 3, 4, 102, 101, 7, 102]), np.array([1, 0])
    assert cut_and_pad(*texts, 4, keep == "end", style == "keep_ends").tolist() == [[101, 7, 102, 0], expected]


def test_a_vocabulary_saved_on_windows_is_the_same(toy):
    clean = Vocabulary.load(toy.vocabulary)
    toy.vocabulary.write_text(" \r\n".join(clean.tokens) + "\r\n  \r\n", encoding="utf-8-sig")
    assert Vocabulary.load(toy.vocabulary) == clean
    assert list(clean.encode(["Go, Café"])) == [[2, 5, 1, 8, 3]]


def test_another_kind_of_file_is_not_a_vocabulary(toy):
    with pytest.raises(InputError, match="not a vocabulary"):
        Vocabulary.load(toy.annotations)
