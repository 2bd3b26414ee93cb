import importlib
import sys

import pytest


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes a user's modules. Those that were imported are forgotten, as by a new process."""
    (folder := tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**sources):
        for name, source in sources.items():
            (folder / f"{name}.py").write_text(source)
        for path in folder.glob("*.py"):
            sys.modules.pop(path.stem, None)
        importlib.invalidate_caches()
        return folder

    yield write
    write()
