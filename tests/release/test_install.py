"""Installs far from the checkout: in a folder with a space in its name, and an `envs` and `agent` of its own."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tests.installing import linked_python

ROOT = Path(__file__).parents[2]
PACKAGES = ("gela_core", "gela_sim_bridge", "gela_envs", "gela_agent", "gela_training", "gela_tools", "gela_cli")
PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-index"]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, timeout=120)
    (built,) = folder.glob("*.whl")
    return built


def git_url(repository):
    """Makes a repository with what a commit of this checkout would hold, and returns its URL for pip."""
    git = ["git", "--git-dir", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True, timeout=60)
    for words in (["add", "--all"], ["commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "All"]):
        subprocess.run([*git, "--work-tree", ROOT, *words], check=True, timeout=60)
    return f"git+{repository.as_uri()}"


def install(folder, wheel, extra=""):
    """Returns a function that runs the installed command."""
    home = folder / "my project"
    (home / "envs").mkdir(parents=True)
    for name in ("envs/__init__.py", "agent.py"):
        (home / name).write_text("raise SystemExit('the user\\'s own module was imported')")
    python = linked_python(home / "venv", extra, with_project=False)
    subprocess.run([*PIP, "--python", python, "install", *ALONE, wheel], check=True, timeout=120)
    gela = python.with_name("gela")
    return lambda *words: subprocess.run([gela, *words], cwd=home, capture_output=True, text=True, timeout=900)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """The command, with the `train` extra. Tests share it, since each new install compiles numba's functions again."""
    folder = tmp_path_factory.mktemp("from-git")
    build = ["wheel", *ALONE, "--no-build-isolation", "--wheel-dir", folder, git_url(folder / "clone.git")]
    subprocess.run([*PIP, *build], check=True, timeout=120)
    (built,) = folder.glob("*.whl")
    return install(folder, built, "train")


def test_the_wheel_has_every_file_of_every_package_and_is_typed(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = [path for package in PACKAGES for path in ROOT.glob(f"*/{package}/**/*.*")]
    assert packed == {
        Path(*each.relative_to(ROOT).parts[1:]).as_posix() for each in sources if each.parent.name[0] != "_"
    }
    assert {f"{package}/py.typed" for package in PACKAGES} <= packed


def test_without_the_extra_a_file_is_scored_and_other_verbs_name_it(wheel, gela, tmp_path):
    light = install(tmp_path, wheel)
    where = ["--task", "r2r", "--split", "val_seen", "--json"]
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


def test_the_installed_demo_does_both_worlds_and_never_overwrites(from_git, gela, tmp_path):
    done = from_git("demo", "--out", tmp_path / "demo", "--envs", "0", "--stop-after", "0")
    assert (done.returncode, done.stdout.count("not the published benchmark")) == (0, 2), done.stderr
    scores = json.loads((tmp_path / "demo/scores.json").read_text())
    assert scores["houses"]["teacher"]["sr"] == scores["cities"]["teacher"]["sr"] == 1
    assert (tmp_path / "demo/report.html").read_text().count("which are not the published benchmark") == 2
    assert gela("demo", "--out", tmp_path / "demo")[0] == 2


def test_the_installed_command_trains_a_policy_on_ray(from_git):
    brief = "--envs 1 --imitation.steps 2 --dagger.steps 0 --episodes 64 --validation.episodes 4"
    done = from_git("train", "houses-demo", *brief.split(), "--out", "my run")
    assert (done.returncode, done.stdout) == (0, "my run/best.safetensors\n"), done.stderr
