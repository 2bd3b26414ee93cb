import os
import runpy
import shutil
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from tests.processes import SOAK, STARTUP, run_isolated
from tests.toy import Toy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A script's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup


def pytest_configure():
    runpy.run_path(str(STARTUP / "sitecustomize.py"))
    earlier = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = f"{earlier}{os.pathsep}{STARTUP}" if earlier else str(STARTUP)


def pytest_itemcollected(item):
    if item.get_closest_marker("matrix") and any(item.callspec.indices.values()):
        item.add_marker("slow")
    if item.get_closest_marker("learning"):
        item.add_marker("soak")
        item.add_marker(pytest.mark.skipif(not SOAK, reason="a long learning run, which `make soak` has"))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("isolated") and not os.environ.get("GELA_TEST_ISOLATED"):
        run_isolated(pyfuncitem)
        return True
    return None


@pytest.fixture(scope="session")
def _common_root(tmp_path_factory):
    """The temporary folder that all workers see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _private_cache(_common_root):
    """Tests never touch the user's cache. Set GELA_TEST_CACHE to keep theirs between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GELA_CACHE", os.environ.get("GELA_TEST_CACHE") or str(_common_root / "cache"))
        patch.setenv("GELA_CACHE_GB", "inf")  # or each of thousands of new entries would have all the others measured
        patch.setenv("XDG_DATA_HOME", str(_common_root / "data"))
        patch.setenv("MPLCONFIGDIR", str(_common_root / "matplotlib"))
        yield


@pytest.fixture(scope="session")
def shared_folder(_common_root):
    """Returns the folder of that name, which the first worker to ask fills by `fill(folder)`. Tests only read it."""

    def filled(name, fill):
        folder = _common_root / f"shared-{name}"
        finished = folder.with_suffix(".finished")
        with FileLock(folder.with_suffix(".lock"), timeout=900):
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                finished.touch()
        return folder

    return filled


@pytest.fixture(scope="session")
def reference():
    if not os.environ.get("GELA_REFERENCE"):
        pytest.skip("GELA_REFERENCE does not name a folder with real data (data/) and the originals' outputs (golden/)")
    return Path(os.environ["GELA_REFERENCE"])


@pytest.fixture(scope="session")
def real_data(reference):
    return reference / "data"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("this needs a browser: apt install chromium")
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def page(browser):
    """One of Chromium's. The test fails on any error in its console, or any request beyond loopback."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda each: each.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(each.url)
    )
    yield page
    page.close()
    assert not faults


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy data")


@pytest.fixture
def gela(capsys):
    """Runs the command in this process, and returns its exit code, output and errors."""
    from gela_cli.main import main

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
