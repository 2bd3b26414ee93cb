import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gela_envs.cache import cached
from gela_envs.files import replacing
from gela_envs.indoor.dataset import Dataset
from gela_envs.ragged import RecentStrings


def test_racing_builders_build_once(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "done").touch()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: (cached("race", tmp_path, build) / "done").exists(), range(4)))
    assert len(builds) == 1


def test_a_failed_build_leaves_no_entry(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached("failure", tmp_path, lambda folder: ((folder / "half").touch(), 1 / 0))
    assert not list(cached("failure", tmp_path, lambda folder: None).iterdir())


def test_a_changed_source_is_noticed(toy):
    assert list(Dataset("r2r", toy.root, "train").ids) == ["1_0"]
    toy.r2r("train", [toy.path("other", "AB")])
    assert list(Dataset("r2r", toy.root, "train").ids) == ["other_0"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as scratch:
        scratch.write_text("new") / 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_recent_strings_that_want_one_place_are_told_apart():
    decoded = []
    strings = RecentStrings(lambda number: decoded.append(number) or str(number), 2**15)
    for numbers in ([5, 5 + 2**15, 7], [5 + 2**15, 5, 7]):
        assert strings[np.array(numbers)].tolist() == list(map(str, numbers))
    assert decoded == [5, 5 + 2**15, 7, 5]
