import os
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack
from subprocess import PIPE

import numpy as np
import pytest
from tests.processes import running

from gela_core import InputError
from gela_core.cache import cached, save_arrays
from gela_core.files import replacing, write_json
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.views import VIEWS
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.splits.ragged import RecentStrings

RACER = """
import sys, time
from gela_core.cache import cached
def build(folder):
    print("building")
    time.sleep(1)
    (folder / "done").touch()
print("ready", flush=True)
input()
assert (cached("race", sys.argv[1], build) / "done").exists()
"""


@pytest.mark.slow
def test_racing_processes_build_once(tmp_path):
    with ExitStack() as held:
        command = sys.executable, "-c", RACER, tmp_path
        racers = [held.enter_context(running(*command, stdin=PIPE, stdout=PIPE)) for _ in range(3)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 3
        for racer in racers:
            print(file=racer.stdin, flush=True)
        assert sorted((racer.stdout.read(), racer.wait(60)) for racer in racers) == [
            ("", 0),
            ("", 0),
            ("building\n", 0),
        ]


def test_the_cache_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GELA_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached("place", 1, lambda folder: None).parent == tmp_path / "gela-nav"


def test_a_failed_build_leaves_no_entry(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached("failure", tmp_path, lambda folder: ((folder / "half").touch(), 1 / 0))
    assert not list(cached("failure", tmp_path, lambda folder: None).glob("[!.]*"))


def test_a_changed_source_is_noticed(toy):
    assert list(R2R.read_split(toy.root, "train").ids) == ["1_0"]
    before = toy.annotations.stat()
    toy.r2r("train", [toy.path(2, "ABCD")])
    os.utime(toy.annotations, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time, as by `cp -p`
    assert list(R2R.read_split(toy.root, "train").ids) == ["2_0"]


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


@pytest.mark.parametrize("damage", ["cut", "zeroed", "missing"])
def test_a_damaged_entry_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("GELA_CACHE", str(tmp_path / "cache"))
    values = np.random.default_rng(0).random((VIEWS, 8), np.float32)
    write_features(path := tmp_path / "features.hdf5", [("scan", "place", values)])
    FeatureTable(path)
    for file in list((tmp_path / "cache").glob("*/*")):
        size = file.stat().st_size
        file.unlink()
        if damage != "missing":
            file.write_bytes(bytes(size // 2 if damage == "cut" else size))
        np.testing.assert_array_equal(FeatureTable(path).panoramas(np.array([0])), [values])


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_json(path, "x" * 10**5),
        lambda path: write_features(path, [("scan", "place", np.ones((VIEWS, 999)))], compress=False),
        lambda path: cached("large", path, lambda folder: save_arrays(folder, {"ones": np.ones(10**5)})),
    ],
    ids=["json", "hdf5", "cache"],
)
def test_a_failed_write_names_its_file(tmp_path, monkeypatch, write):
    monkeypatch.setenv("GELA_CACHE", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**4, limits[1]))
    try:
        with pytest.raises(OSError, match=f"Cannot write {tmp_path}/(out|large-)"):
            write(tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_same_features_are_one_entry_whatever_happens_to_their_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GELA_CACHE", str(tmp_path / "cache"))
    write_features(path := tmp_path / "features.hdf5", [("scan", "place", np.ones((VIEWS, 8)))])
    first = FeatureTable(path)
    path.chmod(0o400)
    assert FeatureTable(path) == FeatureTable(shutil.copy(path, tmp_path / "copy.h5")) == first
    assert len(list((tmp_path / "cache").glob("features-*/"))) == 1


USER = """
import sys
from gela_core.cache import cached
for name in sys.argv[1:]:
    cached(name, 1, lambda folder: (folder / "values").write_bytes(bytes(10**6)))
"""


def test_the_least_recently_used_entries_go_but_none_in_use_and_nothing_else(tmp_path, monkeypatch):
    def kept_after_another_process_uses(*names):
        subprocess.run([sys.executable, "-c", USER, *names], check=True, timeout=60)
        return sorted(each.name.partition("-")[0] for each in tmp_path.glob("*/"))

    monkeypatch.setenv("GELA_CACHE", str(tmp_path))
    monkeypatch.setenv("GELA_CACHE_GB", "0.0035")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/values").write_bytes(bytes(10**7))
    cached("held", 1, lambda folder: (folder / "values").write_bytes(bytes(10**6)))
    assert kept_after_another_process_uses("a", "b") == ["a", "b", "held", "mine"]
    assert kept_after_another_process_uses("a") == ["a", "b", "held", "mine"]
    assert kept_after_another_process_uses("c") == ["a", "c", "held", "mine"]
    monkeypatch.setenv("GELA_CACHE_GB", "20 GB")
    with pytest.raises(InputError, match="GELA_CACHE_GB"):
        cached("d", 1, lambda folder: None)
