"""`python -m benchmarks.gpu`, on a clone whose GPU tests are replaced by quick ones."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow
TESTS = """
import pytest

def test_the_callers_path_is_kept_behind_the_clones():
    import carried, gela_core
    assert "my clone" in gela_core.__file__

def test_on_actors():
    pytest.importorskip("absent_ray")

def test_with_a_late_import():
    import absent_av
"""


@pytest.fixture
def command(tmp_path):
    """Returns the exit code, and the lines after the last empty one."""
    clone = tmp_path / "my clone"
    for folder in ("benchmarks/speed", "tests/training", "carried"):
        (clone / folder).mkdir(parents=True)
    shutil.copy(ROOT / "benchmarks/gpu.py", clone / "benchmarks")
    shutil.copytree(ROOT / "core", clone / "core")
    (clone / "carried/carried.py").touch()
    (clone / "carried/torch.py").write_text("from unittest.mock import MagicMock\n__version__, ones = 0, MagicMock()")
    (clone / "agent/gela_agent").mkdir(parents=True)
    (clone / "agent/gela_agent/__init__.py").touch()
    (clone / "agent/gela_agent/devices.py").write_text(
        "from unittest.mock import Mock\nchoose_device = Mock(return_value=Mock(type='cpu'))"
    )
    (clone / "benchmarks/speed/__main__.py").write_text("import absent_tyro")

    def run(tests, *flags):
        (clone / "tests/training/test_cuda.py").write_text(tests)
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", *flags],
            cwd=clone,
            env=os.environ | {"PYTHONPATH": str(clone / "carried")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.returncode, done.stdout.rpartition("\n\n")[2].splitlines()

    return run


def test_what_cannot_be_imported_is_skipped_by_name_and_not_counted_as_passed(command):
    code, lines = command(TESTS, "--only", "tests", "update")
    assert code == 0
    assert lines[0].startswith("skipped    test_on_actors: could not import 'absent_ray'")
    assert lines[1:] == [
        "skipped    test_with_a_late_import: cannot import absent_av",
        "skipped    update: cannot import absent_tyro",
        "Rehearsed on the CPU, which checks no GPU: 1 passed, 3 skipped.",
    ]


@pytest.mark.parametrize(
    ("tests", "line"),
    [
        ("import absent_gymnasium", "skipped    tests: cannot import absent_gymnasium"),
        ("def test_a(): import gela_absent", "failed     test_a"),
        ("def test_a(): pass\ndef test_b(): assert False", "failed     test_b"),
        ("import os\ndef test_a(): os._exit(0)", "failed     tests"),
    ],
)
def test_it_does_not_pass_unless_tests_ran_and_none_failed(command, tests, line):
    code, lines = command(tests, "--only", "tests")
    assert (code, lines[0][: len(line)]) == (1, line)


def test_it_ends_in_time_and_names_what_is_left(command):
    code, lines = command("import time\ndef test_a(): time.sleep(999)", "--minutes", "0.1", "--only", "tests", "update")
    assert code == 1
    assert [line.partition(":")[0] for line in lines[:-1]] == ["unfinished tests", "unfinished update"]
