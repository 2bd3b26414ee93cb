"""The wheel, far from the checkout: in a folder with a space in its name, and an `envs` and `agent` of its own."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tests.installing import linked_python

ROOT = Path(__file__).parents[2]
PACKAGES = ("gela_core", "gela_sim_bridge", "gela_envs", "gela_agent", "gela_training", "gela_tools", "gela_cli")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, timeout=120)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def installed(wheel, tmp_path):
    home = tmp_path / "my project"
    (home / "envs").mkdir(parents=True)
    for name in ("envs/__init__.py", "agent.py"):
        (home / name).write_text("raise SystemExit('the user\\'s own module was imported')")

    def install(extra):
        python = linked_python(home / "venv", extra, with_project=False)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--no-index", wheel]
        subprocess.run(pip, check=True, timeout=120)
        gela = python.with_name("gela")
        return lambda *words: subprocess.run([gela, *words], cwd=home, capture_output=True, text=True, timeout=300)

    return install


def test_the_wheel_has_every_file_of_every_package_and_is_typed(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = [path for package in PACKAGES for path in ROOT.glob(f"*/{package}/**/*.*")]
    assert packed == {
        Path(*each.relative_to(ROOT).parts[1:]).as_posix() for each in sources if each.parent.name[0] != "_"
    }
    assert {f"{package}/py.typed" for package in PACKAGES} <= packed


def test_without_the_extra_a_file_is_scored_and_other_verbs_name_it(installed, gela, tmp_path):
    light, where = installed(""), ["--task", "r2r", "--split", "val_seen", "--json"]
    expected = json.loads(gela("eval", "random", *where, "--out", tmp_path / "walks.json")[1])
    assert json.loads(light("score", tmp_path / "walks.json", *where).stdout) == pytest.approx(expected)
    for words in (
        ["demo"],
        ["train", "r2r-cpu"],
        ["eval"],
        ["serve"],
        ["report"],
        ["import"],
        ["fly", "run", "--episode", "a"],
    ):
        done = light(*words)
        assert (done.returncode, "`train` extra" in done.stderr) == (2, True), done.stderr


def test_with_the_extra_a_policy_is_trained_on_ray(installed):
    brief = "--envs 1 --imitation.steps 2 --dagger.steps 0 --episodes 64 --validation.episodes 4"
    done = installed("train")("train", "houses-demo", *brief.split(), "--out", "my run")
    assert (done.returncode, done.stdout) == (0, "my run/best.safetensors\n"), done.stderr
