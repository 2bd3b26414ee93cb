"""What keeps the design open, besides import-linter's contracts."""

import ast
import re
from collections import Counter
from pathlib import Path

from gela_envs.task import TASKS

ROOT = Path(__file__).parents[1]
SOURCES = sorted(ROOT.glob("*/gela_*/**/*.py"))
NAMES = "|".join(TASKS.built_in)
BRANCH = re.compile(
    rf"""[=!]= ["']({NAMES})["']|["']({NAMES})["'] ([=!]=|if\b|in\b|not in\b)|\bin [(\[{{]["']({NAMES})["']"""
    r"|is(instance|subclass)\(.*\b(Indoor|Aerial)(World|Options|Task|Dataset)|\bis (not )?(R2R|CVDN|AERIAL)\b"
)


def test_shared_code_asks_the_task_and_seldom_compares_its_name():
    assert BRANCH.search('if task == "aerial":')
    sources = [path for path in SOURCES if path.relative_to(ROOT).parts[0] != "envs"]
    lines = [
        f"{path.name}: {line}" for path in sources for line in path.read_text().splitlines() if BRANCH.search(line)
    ]
    assert len(sources) > 100
    assert len(lines) <= 8, lines


def test_no_folder_holds_more_than_16_modules():
    modules = [*SOURCES, *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("tests/**/*.py")]
    sizes = Counter(path.parent.relative_to(ROOT) for path in modules)
    assert {folder: size for folder, size in sizes.items() if size > 16} == {}


def test_no_two_classes_share_a_name():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 300
    assert [name for name, count in names.items() if count > 1] == []
