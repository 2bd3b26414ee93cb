"""Real processes for tests: starting them, waiting for them, and keeping them in namespaces of their own."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import pytest

GELA = [sys.executable, "-c", "import sys; from gela_cli.main import main; sys.exit(main())"]
SOAK = bool(os.environ.get("GELA_SOAK"))  # the full size of each test that is marked `soak`
STARTUP = Path(__file__).parent / "startup"  # on the path of every Python that a test starts

_UNSHARE = ["unshare", *["--map-root-user"] * (os.getuid() != 0), "--net", "--pid", "--fork", "--kill-child"]
# The shell stays as process 1, to reap orphans. When it ends, so does everything in the namespaces.
_PREPARE = "ip link set lo up && mkdir -p /tmp/ray && mount -t tmpfs none /tmp/ray"  # where Ray notes its clusters
_ISOLATED = [*_UNSHARE, "--mount-proc", "bash", "-c", f'{_PREPARE} && "$@"; exit $?', "-"]


def run_isolated(item):
    """Run a test again in network, process and mount namespaces, where it can reach and kill nothing else."""
    if not _has_namespaces():
        pytest.skip("this needs `unshare`, `ip` (apt install util-linux iproute2) and the right to make namespaces")
    inner = [sys.executable, "-m", "pytest", "-q", "-s", "--tb=short", "-p", "no:cacheprovider", item.nodeid]
    settings = {"GELA_TEST_ISOLATED": "1", "GELA_TEST_CACHE": os.environ["GELA_CACHE"]}
    settings["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # it needs none, and they take time to import
    with tempfile.TemporaryDirectory() as folder:  # in there everyone is root, whose usual folder may be another's
        done = subprocess.run(
            [*_ISOLATED, *inner, "--basetemp", folder],
            cwd=item.config.rootpath,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=7200 if SOAK else 900,
        )
    print(done.stdout)
    if done.returncode or "1 passed" not in done.stdout:
        pytest.fail("It failed inside its namespaces; see the output.", pytrace=False)


@cache
def _has_namespaces():
    return bool(shutil.which("unshare")) and not subprocess.run([*_ISOLATED, "true"], timeout=30).returncode


def others():
    """In an isolated test, every live process but the test's own and the shell above it."""
    processes = psutil.process_iter(["cmdline", "status"])
    return [each for each in processes if each.pid not in (1, os.getpid()) and each.info["status"] != "zombie"]


def named(words):
    return [each for each in others() if words in " ".join(each.info["cmdline"] or ())]


def wait_for(condition, deadline_s=300):
    deadline = time.monotonic() + deadline_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {deadline_s} s in vain"
        time.sleep(0.05)
    return found


@contextmanager
def running(*command, **settings):
    with subprocess.Popen([str(word) for word in command], text=True, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(*arguments, **settings):
    """`gela sim` or `gela serve`, and the address that it prints."""
    with running(*GELA, *arguments, stdout=subprocess.PIPE, **settings) as process:
        address = process.stdout.readline().strip()
        assert address
        yield process, address


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6
