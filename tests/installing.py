"""Environments that hold only some of gela-nav's needs, linked from the one that runs the tests."""

import sysconfig
import venv
from importlib.metadata import distribution, requires
from pathlib import Path

from packaging.requirements import Requirement


def linked_python(folder, extra="", with_project=True):
    """An interpreter with what gela-nav and that extra declare, and nothing else."""
    venv.create(folder)
    packages, wanted, linked = Path(sysconfig.get_path("purelib", vars={"base": folder})), [("gela-nav", extra)], set()
    for name, asked in wanted:
        for need in map(Requirement, requires(name) or ()):
            if not need.marker or need.marker.evaluate({"extra": asked}):
                wanted += {(need.name, each) for each in need.extras or [""]} - set(wanted)
        if with_project or name != "gela-nav":
            for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"} - linked:
                (packages / top).symlink_to(distribution(name).locate_file(top))
                linked.add(top)
    return folder / "bin" / "python"
