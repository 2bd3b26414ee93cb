"""Ray clusters for isolated tests. Their hosts are network namespaces with no route out."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.processes import running, wait_for

from gela_envs.indoor.houses import built_in_root

BIN = Path(sys.executable).parent
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
HEAD, WORKER = "10.9.0.1", "10.9.0.2"
SMALL_STORE = "--object-store-memory=300000000"


def run(*command, **settings):
    """Its output. A failure shows its errors."""
    assert os.environ.get("GELA_TEST_ISOLATED")
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, timeout=600, **settings)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def private_home(folder):
    """With this file in its home, a head asks no cloud metadata address."""
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return folder


@contextmanager
def two_nodes(folder):
    """Yields the head's environment, and the process that is the worker: killing it ends that whole host.

    The worker has a disk of its own in place of `folder`, so it sees neither the head's runs nor its cache.
    It starts with a copy of the built-in houses, which take long to generate.
    """
    common = os.environ | QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": uuid.uuid4().hex}
    common |= {"HOME": str(private_home(folder / "home")), "RAY_health_check_failure_threshold": "3"}
    script = f"""
        mount -t tmpfs none "$0" && mkdir "$0/home" "$0/cache" && cp -a "$2" "$0/cache" &&
        ip link set lo up && echo ready && read -r _ &&
        ip address add {WORKER}/24 dev wire1 && ip link set wire1 up &&
        "$1" start --address={HEAD}:6379 --node-ip-address={WORKER} --num-cpus=2 {SMALL_STORE} --block >/dev/null
    """
    host = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    own_cache = {"GELA_CACHE": str(folder / "cache")}
    with running(*host, folder, BIN / "ray", built_in_root(), env=common | own_cache, **pipes) as worker:
        assert worker.stdout.readline() == "ready\n"
        run("ip", "link", "add", "wire0", "type", "veth", "peer", "name", "wire1", "netns", worker.pid)
        run("ip", "address", "add", f"{HEAD}/32", "dev", "lo")  # the wire goes when the worker does
        run("ip", "link", "set", "wire0", "up")
        run("ip", "route", "add", WORKER, "dev", "wire0", "src", HEAD)
        head = [f"--node-ip-address={HEAD}", "--num-cpus=2", "--include-dashboard=false", SMALL_STORE]
        run(BIN / "ray", "start", "--head", *head, env=common)
        worker.stdin.write("\n")
        worker.stdin.flush()
        joined = common | {"RAY_ADDRESS": f"{HEAD}:6379"}
        count = "import ray; ray.init(); print(len(ray.nodes()))"
        wait_for(lambda: run(sys.executable, "-c", count, env=joined).strip() == "2")
        yield joined, worker
