"""Real Ray. The commands run in a network namespace that has only loopback, where the system allows one."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest
from tests.city import scene_folder, scene_processes
from tests.processes import GELA, SOAK, running, wait_for

from gela_agent.checkpoint import Checkpoint
from gela_training import evaluate
from gela_training.runs.run import Run

pytestmark = pytest.mark.slow

TRAIN = [*GELA, "train", "houses-demo", "--validation.episodes", "16", "--imitation.steps", "2"]
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@pytest.fixture(scope="module")
def isolated():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], timeout=30).returncode:
        return []
    return ISOLATED


@pytest.fixture
def survivors(monkeypatch):
    """Lists the live processes that this test's commands started."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("GELA_TEST_MARK", mark)

    def marked():
        processes = psutil.process_iter(["environ", "name"])
        return [each.info["name"] for each in processes if (each.info["environ"] or {}).get("GELA_TEST_MARK") == mark]

    return marked


def test_eight_actors_run_every_stage_and_talk_only_to_loopback(tmp_path, isolated, survivors):
    traced = isolated and shutil.which("strace")
    tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "calls"]
    stages = ["--imitation.steps", "2", "--dagger.steps", "2", "--rl.steps", "2", "--rl.batch-size", "4"]
    sizes = ["--dagger.episodes-per-round", "16", "--dagger.teacher-episodes", "16", "--validation.episodes", "16"]
    flights = ["cities-demo", "--split", "short_val_unseen", "--max-steps", "30", *stages, *sizes]
    command = [*isolated, *(tracing if traced else ()), *GELA, "train", *flights, "--out", tmp_path / "run"]
    subprocess.run(command, check=True, timeout=600)
    assert Checkpoint.read(Run(tmp_path / "run").last).notes["steps"] == {"imitation": 2, "dagger": 2, "rl": 2}
    assert not survivors()
    if not traced:
        pytest.skip("the run passed, but checking its addresses needs a network namespace: apt install strace iproute2")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def _ctrl_c(job, terminal):
    os.killpg(job.pid, signal.SIGINT)


def _hang_up(job, terminal):
    terminal.close()
    os.killpg(job.pid, signal.SIGHUP)  # as a shell passes it on


def _kill_in_ray(name):
    return lambda job, _: next(each for each in psutil.Process(job.pid).children() if each.name() == name).kill()


@pytest.mark.parametrize(
    ("end", "codes"),
    # A write to the closed terminal may fail before the signal comes.
    [(_ctrl_c, [130]), (_hang_up, [1, 130]), (_kill_in_ray("raylet"), [1]), (_kill_in_ray("gcs_server"), [1])],
    ids=["ctrl-c", "hangup", "raylet", "gcs"],
)
def test_a_run_that_is_cut_short_leaves_no_process_and_resumes(gela, tmp_path, isolated, survivors, end, codes):
    run, (near, far) = Run(tmp_path / "run"), os.openpty()
    command = [*isolated, *TRAIN, "--envs", "1", "--imitation.steps", "9999", "--imitation.validate-every", "5"]
    outputs = {"stdout": far, "stderr": far if end is _hang_up else subprocess.PIPE}
    with (
        os.fdopen(near, "rb") as terminal,
        running(*command, "--out", run.folder, **outputs, process_group=0) as job,
    ):
        os.close(far)
        wait_for(lambda: run.best.exists() or job.poll() is not None)
        assert len(survivors()) > 3
        end(job, terminal)
        errors = job.communicate(timeout=120)[1] or "--resume"
    assert (job.returncode in codes, "Traceback" in errors, "--resume" in errors) == (True, False, True), errors
    assert not survivors()
    done = Checkpoint.read(run.last).notes["steps"]["imitation"]
    assert done >= json.loads(run.metrics.read_text().splitlines()[-1])["step"]
    resume = ["train", "houses-demo", "--out", run.folder, "--resume", "--envs", "0", "--stop-after", str(done + 1)]
    assert gela(*resume)[0] == 0
    assert Checkpoint.read(run.last).notes["steps"] == {"imitation": done + 1}


ON_A_PRIVATE_RAY = """
import sys
from gela_training.distributed import local_ray

class Idle:
    def answer(self): pass

with local_ray.connected():
    import ray
    ray.get(local_ray.start_actor(Idle, ray.get_runtime_context().get_node_id()).answer.remote())
    print(flush=True)
    assert sys.stdin.readline() == "succeed\\n"
"""


@pytest.mark.parametrize("ending", ["succeed", "fail", "SIGINT", "SIGTERM", "SIGKILL"])
def test_rays_folder_is_private_and_goes_however_its_driver_ends(isolated, survivors, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # short enough for the names of Ray's sockets
        running(*isolated, "env", f"TMPDIR={folder}", sys.executable, "-c", ON_A_PRIVATE_RAY, **pipes) as job,
    ):
        job.stdout.readline()
        (home,) = Path(folder).iterdir()
        assert (home.stat().st_mode & 0o077, (home / "ray/session_latest").exists()) == (0, True)
        if ending.startswith("SIG"):
            job.send_signal(signal.Signals[ending])
        else:
            print(ending, file=job.stdin, flush=True)
        assert (job.wait(120) == 0) == (ending == "succeed")
        wait_for(lambda: not survivors(), 60)
        assert not list(Path(folder).iterdir())


def test_actors_score_as_this_process_does_each_time_that_ray_is_started(isolated):
    script = "import json; from gela_training import evaluate; "
    script += "print(json.dumps([evaluate('random', 'cvdn', envs=envs).metrics for envs in (2, 1)]))"
    printed = subprocess.run([*isolated, sys.executable, "-c", script], check=True, capture_output=True, timeout=300)
    assert json.loads(printed.stdout) == [evaluate("random", "cvdn").metrics] * 2


def test_parts_with_settings_reach_the_actors(tmp_path, isolated):
    (tmp_path / "aside").mkdir()
    (tmp_path / "aside" / "mine.py").write_text(
        "from gela_envs import Subset\ndef first(world, count): return Subset(world, list(world.episode_ids)[:count])"
    )
    script = "import functools, sys; sys.path.append('aside'); import mine; from gela_training import evaluate; "
    script += "wrappers = [functools.partial(mine.first, count=3)]; "
    script += "print(len(evaluate('teacher', 'r2r', wrappers=wrappers, envs=1).trajectories))"
    command = [*isolated, sys.executable, "-c", script]
    assert subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, timeout=300).stdout == b"3\n"
    flags = ["--task", "reverie", "--imitation.objectives", 'object{"weight": 2}', "--envs", "1", "--stop-after", "1"]
    subprocess.run([*isolated, *TRAIN, *flags, "--out", tmp_path / "run"], check=True, timeout=300)
    assert "imitation/loss/object" in Run(tmp_path / "run").read_curves()


def sockets(process):
    """psutil lists no connections of another network namespace."""
    return sum(link.readlink().name.startswith("socket:") for link in Path(f"/proc/{process.pid}/fd").iterdir())


@pytest.mark.soak
def test_simulators_killed_at_random_change_no_score(tmp_path, isolated, survivors):
    scenes, rng, killed = scene_folder(tmp_path, range(201, 209)), random.Random(0), 0
    sizes = ["--rgb-size", "32", "--depth-size", "32", "--max-restarts", "6"]
    command = [*isolated, *GELA, "eval", "teacher", "--task", "aerial", "--split", "val_unseen@32", *sizes, "--json"]
    with (
        (tmp_path / "errors").open("w") as errors,
        subprocess.Popen(
            [*command, "--simulator", scenes, "--envs", "8" if SOAK else "3"], stdout=subprocess.PIPE, stderr=errors
        ) as job,
    ):
        deadline = time.monotonic() + 600
        while job.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            with contextlib.suppress(psutil.Error, OSError):
                flying = [each for each in scene_processes(tmp_path) if sockets(each) > 1]
                if flying and killed < 6:
                    rng.choice(flying).kill()
                    killed += 1
        job.terminate()
        printed = json.loads(job.stdout.read())
    undisturbed = evaluate("teacher", "aerial", "val_unseen@32", rgb_size=32, depth_size=32)
    assert printed == undisturbed.metrics | {"episodes": 32}
    assert killed == 6
    assert "Trying again" in (tmp_path / "errors").read_text()
    psutil.wait_procs(scene_processes(tmp_path), timeout=10)
    assert not survivors()
