import hashlib
import json

import gymnasium as gym
import pytest
from tests.toy import go

from gela_envs import find_task


@pytest.fixture
def paths(toy):
    toy.r2r("train", [toy.path(7, "ABC", instructions=["go. ", "left"]), toy.path(8, "DCBA", instructions=["right"])])
    return toy


def test_paths_whose_ends_are_within_3_m_are_joined(paths):
    dataset = find_task("r4r").read_split(paths.root, "train")
    routes = ["".join("ABCDE"[node] for node in dataset.episodes.references.row(n)) for n in range(len(dataset.ids))]
    assert list(zip(dataset.ids, routes, dataset.texts, strict=True)) == [
        ("0_0", "ABCDCBA", "go. right"),
        ("0_1", "ABCDCBA", "leftright"),
        ("1_0", "DCBABC", "rightgo. "),
        ("1_1", "DCBABC", "rightleft"),
    ]


def test_a_flat_file_is_joined_as_its_paths_would_be(paths):
    records = json.loads((paths.root / "R2R/annotations/R2R_train.json").read_text())
    flat = [
        {key: each[key] for key in ("scan", "path", "heading")}
        | {"instr_id": f"{each['path_id']}_{n}", "instruction": text}
        for each in records
        for n, text in enumerate(each["instructions"])
    ]
    paths.write("R2R/annotations/R2R_flat.json", flat)
    whole, gathered = (find_task("r4r").read_split(paths.root, split) for split in ("train", "flat"))
    assert list(zip(gathered.ids, gathered.texts, strict=True)) == list(zip(whole.ids, whole.texts, strict=True))


def test_spl_goes_by_the_reference_even_if_it_ends_at_its_start(paths):
    env = gym.make("gela_envs:R4R-v0", **paths.options)
    metrics = go(env, env.reset(options={"episode_id": "0_0"})[1], *"BCDCBA", None)[1]["metrics"]
    assert (metrics["spl"], metrics["ndtw"]) == (1, 1)


@pytest.mark.parametrize("place", ["R4R/annotations/R4R_train.json", "R2R/annotations/R4R_train_enc.json"])
def test_its_own_files_come_first(paths, place):
    paths.write(place, [paths.path(41, "ABEBC")])
    assert list(find_task("r4r").read_split(paths.root, "train").ids) == ["41_0"]


@pytest.mark.matrix
@pytest.mark.parametrize("split", ["val_seen", "val_unseen", pytest.param("train", marks=pytest.mark.slow)])
def test_the_generated_splits_are_the_originals(gela, reference, tmp_path, split):
    def digest(lines):
        return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()

    assert gela("data", "r4r", "--data", reference / "data", "--split", split, "--out", tmp_path / "r4r.json")[0] == 0
    records = json.loads((tmp_path / "r4r.json").read_text())
    expected = json.loads((reference / "golden/more-tasks/r4r_expected.json").read_text())[split]
    assert digest(sorted(" ".join([each["scan"], *each["path"]]) for each in records)) == expected["paths_sha256"]
    ids = (f"{each['path_id']} {each['first_path_id']} {each['second_path_id']}" for each in records)
    assert digest(ids) == expected["ids_sha256"]
    assert digest(find_task("r4r").read_split(reference / "data", split).texts) == expected["text_sha256"]
    for field in ("distance", "shortest_path_distance"):
        assert sum(each[field] for each in records) / len(records) == pytest.approx(expected[f"mean_{field}"], abs=0.01)
