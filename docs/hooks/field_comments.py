"""A field's comment is its help on the command line. This makes it its docstring in the reference too."""

from itertools import takewhile
from typing import Any

import griffe


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, agent: Any, **_: Any) -> None:
        if attr.docstring or not attr.lineno or not hasattr(agent, "code"):
            return
        lines = agent.code.splitlines()
        above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: attr.lineno - 1]))
        beside = lines[attr.lineno - 1].partition("  # type: ")[0].partition("  # ")[2]
        if comment := beside or " ".join(line.strip("# ") for line in reversed(list(above))):
            attr.docstring = griffe.Docstring(comment, parent=attr)
