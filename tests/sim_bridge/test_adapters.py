"""Which GPUs scenes are started on. The drivers are those of drivers.c."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from tests.city import scene_folder, starts
from tests.processes import GELA

from gela_sim_bridge import InputError, SimulatorFault
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("this needs a C compiler: apt install gcc")
    folder, source = tmp_path_factory.mktemp("drivers"), Path(__file__).with_name("drivers.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libvulkan.so.1"], check=True, timeout=120)
    shutil.copy(folder / "libvulkan.so.1", folder / "libcuda.so.1")
    return folder


def adapters_of(root, scene):
    return [int(re.search(r"-GraphicsAdapter=(\d+)", line)[1]) for line in starts(root, scene)]


@pytest.fixture
def started_on(drivers, tmp_path, monkeypatch):
    """Returns the adapters that the scenes of three environments are started on."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def start(visible, gpus=()):
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        address = scene_folder(tmp_path, [3], 'echo "$@" >> ../starts')
        for rank in range(3):
            with suppress(SimulatorFault):  # the scene only notes its flags
                open_simulator(address, SimulatorOptions(gpus=gpus), tmp_path, rank).capture(0, 3, Pose(0, 0, 0, 0))
        return adapters_of(tmp_path, 3)

    return start


@pytest.mark.parametrize(
    ("visible", "gpus", "adapters"),
    [
        (None, (), [0, 0, 0]),
        ("0", (), [2, 2, 2]),
        ("2,1", (), [1, 3, 1]),
        ("GPU-bbbbbbbb,GPU-aa", (), [3, 2, 3]),
        ("1,-1,0", (), [3, 3, 3]),
        ("0,1", (3,), [3, 3, 3]),
        ("", (0,), [0, 0, 0]),  # the variable says nothing of Intel's
    ],
)
def test_scenes_take_the_visible_gpus_by_vulkans_numbers(started_on, visible, gpus, adapters):
    assert started_on(visible, gpus) == adapters


@pytest.mark.parametrize(
    ("visible", "gpus", "message"),
    [
        ("", (), "hides them all"),
        ("-1", (), "hides them all"),
        ("", (1,), "adapter 1, which .* hides"),
        ("0,1", (2, 1), "adapter 1, which .* hides.* choose among 2, 3"),
        ("0", (7,), "Vulkan lists 4"),
    ],
)
def test_no_scene_starts_on_a_hidden_gpu(started_on, tmp_path, visible, gpus, message):
    with pytest.raises(InputError, match=message):
        started_on(visible, gpus)
    assert not list(tmp_path.rglob("starts"))


def test_adapters_that_cannot_be_matched_must_be_named(started_on, tmp_path, monkeypatch):
    for name in ("libvulkan.so.1", "libcuda.so.1"):
        (tmp_path / name).write_text("damaged")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(InputError, match="name the adapters in `gpus`"):
        started_on("2")
    shutil.rmtree(tmp_path / "env_3")
    assert started_on("2", gpus=(5,)) == [5, 5, 5]


@pytest.mark.slow
@pytest.mark.isolated
def test_actors_scenes_take_the_visible_gpus_too(drivers, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    monkeypatch.setenv("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")  # Ray would then hide every GPU from the actors
    flights = ["--task", "aerial", "--split", "short_val_unseen", "--scenes", "201", "--max-steps", "2", "--envs", "2"]
    subprocess.run([*GELA, "eval", "teacher", *flights, "--simulator", scene_folder(tmp_path, [201])], check=True)
    assert set(adapters_of(tmp_path, 201)) == {1, 3}
