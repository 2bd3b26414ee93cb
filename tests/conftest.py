import os
from pathlib import Path

import pytest
from hypothesis import settings
from tests.processes import run_isolated
from tests.toy import Toy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("isolated") and not os.environ.get("GELA_TEST_ISOLATED"):
        run_isolated(pyfuncitem)
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests never touch the user's cache. Set GELA_TEST_CACHE to keep theirs between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GELA_CACHE", os.environ.get("GELA_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def reference():
    if not os.environ.get("GELA_REFERENCE"):
        pytest.skip("GELA_REFERENCE does not name a folder with real data (data/) and the originals' outputs (golden/)")
    return Path(os.environ["GELA_REFERENCE"])


@pytest.fixture(scope="session")
def real_data(reference):
    return reference / "data"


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
