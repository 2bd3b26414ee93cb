"""What keeps the design open, besides import-linter's contracts."""

import re
from pathlib import Path

from gela_envs.task import TASKS

ROOT = Path(__file__).parents[1]
NAMES = "|".join(TASKS.built_in)
BRANCH = re.compile(
    rf"""[=!]= ["']({NAMES})["']|["']({NAMES})["'] ([=!]=|if\b|in\b|not in\b)|\bin [(\[{{]["']({NAMES})["']"""
    r"|is(instance|subclass)\(.*\b(Indoor|Aerial)(World|Options|Task|Dataset)|\bis (not )?(R2R|CVDN|AERIAL)\b"
)


def test_shared_code_asks_the_task_and_seldom_compares_its_name():
    assert BRANCH.search('if task == "aerial":')
    sources = [path for path in ROOT.glob("*/gela_*/**/*.py") if path.relative_to(ROOT).parts[0] != "envs"]
    lines = [
        f"{path.name}: {line}" for path in sources for line in path.read_text().splitlines() if BRANCH.search(line)
    ]
    assert len(sources) > 100
    assert len(lines) <= 8, lines
