"""A config file's bytes as plain tables and values. Whatever is past a limit is refused before it can take long."""

import math
import re
import tomllib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events  # unlike PyYAML, it reads 1e-3 as a number, and refuses a repeated key
from ruamel.yaml.error import MarkedYAMLWarning, YAMLWarning

from gela_core.errors import InputError
from gela_core.reading import read_bytes

MOST_CHARACTERS = 200_000  # of a file
MOST_VALUES = 20_000  # names count too, and so does all that each YAML alias stands for
MOST_LEVELS = 16
MOST_ITEMS = 1_000  # of a list or a table
LONGEST_TEXT = 4_096  # characters of a name or a value; no path is longer
LARGEST_INTEGER = 2**63 - 1

_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep. No setting needs that; flatten it."
_TOO_MANY = f"it holds over {MOST_VALUES:,} values, counting what any aliases stand for. Divide it."
_TOO_LONG = f"a name or a value is over the limit of {LONGEST_TEXT:,} characters. Shorten it."
# tomllib takes time with the square of a name's parts.
_NAME_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_NAME = re.compile(rf"(?:\.[ \t]*+{_NAME_PART}[ \t]*+){{{4 * MOST_LEVELS}}}")
# For a tag or a directive that does not fit its value, ruamel.yaml raises whatever Python does.
_MALFORMED = (YAMLError, ValueError, TypeError, LookupError, AttributeError, AssertionError, OverflowError)


def parse_config_file(path: Path) -> Any:
    """Returns what a TOML or YAML file holds."""
    is_toml = path.suffix.lower() == ".toml"
    try:
        text = read_bytes(path, "a config file", 1e6).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path} is over the limit of {MOST_CHARACTERS:,} characters for a config file. Divide it.")
    try:
        if is_toml and _DEEP_NAME.search(text):
            raise InputError(_TOO_DEEP)
        content = tomllib.loads(text) if is_toml else _load_yaml(text)
        _count_values(content, name="", level=0)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    except _MALFORMED as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())[:400]
        raise InputError(f"{path} is not valid {'TOML' if is_toml else 'YAML'}: {cause}. Mend it.") from None
    return content


def require_usable_number(name: str, value: object) -> None:
    """Refuses NaN, and an integer that does not fit in 64 bits. Anything else passes."""
    if isinstance(value, int) and abs(value) > LARGEST_INTEGER:
        raise InputError(f"`{name}` is over the limit of {LARGEST_INTEGER:,}. Give a smaller number.")
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"`{name}` is not a number. Give one.")


def _load_yaml(text: str) -> Any:
    _require_bounded_yaml(text)
    with warnings.catch_warnings():
        for kind in (YAMLWarning, MarkedYAMLWarning):  # of forms that YAML allows, such as an anchor defined again
            warnings.simplefilter("ignore", kind)
        return YAML(typ="safe", pure=True).load(text)


@dataclass
class _YamlNode:
    """A YAML list, table or scalar."""

    values: int = 1  # itself and all within it, with aliases expanded
    is_closed: bool = False


def _require_bounded_yaml(text: str) -> None:
    """Counts what the aliases and merge keys would expand to, without expanding them."""
    open_nodes: list[_YamlNode] = []
    anchors: dict[str, _YamlNode] = {}
    total = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            open_nodes.pop().is_closed = True
        if not isinstance(event, events.NodeEvent):
            continue
        line = f"line {event.start_mark.line + 1}"
        if isinstance(event, events.AliasEvent):
            node = anchors.get(event.anchor, _YamlNode(is_closed=True))  # the loader names an unknown one
            if not node.is_closed:
                raise InputError(f"{line}: an alias stands for something that it is inside of. Remove it.")
        else:
            node = _YamlNode(is_closed=isinstance(event, events.ScalarEvent))
            if event.anchor:
                anchors[event.anchor] = node
        total += node.values
        for outer in open_nodes:
            outer.values += node.values
        if not node.is_closed:
            open_nodes.append(node)
        if isinstance(event, events.ScalarEvent) and len(event.value) > LONGEST_TEXT:
            raise InputError(f"{line}: {_TOO_LONG}")
        if len(open_nodes) > MOST_LEVELS:
            raise InputError(f"{line}: {_TOO_DEEP}")
        if total > MOST_VALUES:
            raise InputError(f"{line}: {_TOO_MANY}")


def _count_values(value: Any, name: str, level: int) -> int:
    """Returns how many values that is, and refuses any that is past a limit. `name` is the setting's dotted one."""
    if level > MOST_LEVELS:
        raise InputError(_TOO_DEEP)
    if isinstance(value, str) and len(value) > LONGEST_TEXT:
        raise InputError(_TOO_LONG)
    require_usable_number(name, value)
    if not isinstance(value, dict | list | tuple | set):
        return 1
    if len(value) > MOST_ITEMS:
        what = f"`{name}`" if name else "it"
        raise InputError(f"{what} has {len(value):,} entries, over the limit of {MOST_ITEMS:,}. Divide it.")
    count = 1
    if isinstance(value, dict):
        for key, each in value.items():
            count += _count_values(key, name, level + 1)
            count += _count_values(each, f"{name}.{key}" if name else str(key), level + 1)
    else:
        count += sum(_count_values(each, name, level + 1) for each in value)
    if count > MOST_VALUES:
        raise InputError(_TOO_MANY)
    return count
