import pytest

from gela_core.identity.own_code import code_digests


@pytest.mark.parametrize(
    "line",
    [
        "import kit.deep.leaf",
        "from kit.deep import leaf",
        "from kit.deep.leaf import *",
        "def later():\n    from kit import relay",
        "import importlib\nlater = lambda: importlib.import_module('kit.deep.leaf')",
    ],
)
def test_every_way_to_import_is_followed_but_no_library_is(modules, line):
    folder = modules(my_part=f"import json, numpy, gela_envs, absent\n{line}", unrelated="")
    (folder / "kit/deep").mkdir(parents=True)  # the inner one has no __init__.py
    (folder / "kit/__init__.py").touch()
    (folder / "kit/relay.py").write_text("from .deep import leaf")
    (folder / "kit/deep/leaf.py").write_text("A = 1")
    before = code_digests(['my_part:NAME{"a": "b:c"}', "r2r", "gela_envs.wrappers.base:Subset"])
    assert before.keys() - {"kit.relay"} == {"my_part", "kit", "kit.deep.leaf"}
    (folder / "kit/deep/leaf.py").write_text("A = 2")
    after = code_digests(["my_part:NAME"])
    assert [name for name in before if before[name] != after[name]] == ["kit.deep.leaf"]
