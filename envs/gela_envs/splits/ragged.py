"""Rows of unequal length in two flat arrays, which can be memory-mapped and passed to numba."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

_MOST_DECODED = 1 << 15  # strings


class Ragged(NamedTuple):
    starts: np.ndarray  # (rows + 1,)
    values: np.ndarray

    @classmethod
    def named(cls, name: str, arrays: Mapping[str, np.ndarray]) -> "Ragged":
        return cls(arrays[f"{name}_starts"], arrays[f"{name}_values"])

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index + 1]]


class RaggedBuilder:
    """Collects rows compactly. `typecode` is one of the `array` module's: "i", "d", or "B" for bytes."""

    def __init__(self, typecode: str = "i") -> None:
        self._starts = array("q", [0])
        self._values = array(typecode)

    def append(self, row: Iterable[Any]) -> None:
        self._values.extend(row)
        self._starts.append(len(self._values))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """Returns the two arrays that `Ragged.named` reads back."""
        return {f"{name}_starts": np.asarray(self._starts), f"{name}_values": np.asarray(self._values)}


class Strings(Sequence[str]):
    """Rows of UTF-8 bytes, decoded on use. `line_break` is a character that they have in place of one."""

    def __init__(self, rows: Ragged, line_break: str = "\n") -> None:
        self._starts, self._bytes, self._line_break = rows.starts.data, rows.values.data, line_break
        self._rows = range(len(rows.starts) - 1)

    def __deepcopy__(self, _: object) -> "Strings":
        return self

    def __reduce__(self) -> tuple[type, tuple[Ragged, str]]:
        return Strings, (Ragged(np.array(self._starts), np.array(self._bytes)), self._line_break)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        row = self._rows[index]
        if isinstance(row, range):
            return [self[i] for i in row]
        return str(self._bytes[self._starts[row] : self._starts[row + 1]], "utf-8").replace(self._line_break, "\n")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, self._rows)


def string_table(decode: Callable[[int], str], count: int, agents: int) -> "np.ndarray | RecentStrings":
    """Returns strings that an array of numbers can index. More agents meet more episodes, so more stay decoded."""
    room = min(1024 * agents, _MOST_DECODED)
    return np.fromiter(map(decode, range(count)), object, count) if count <= room else RecentStrings(decode, room)


class RecentStrings:
    """A bounded cache of decoded strings. It looks a whole array up at once, which a cache of single keys cannot."""

    def __init__(self, decode: Callable[[int], str], room: int) -> None:
        self._decode, self._numbers, self._strings = decode, np.full(room, -1), np.empty(room, object)

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        places = numbers % len(self._numbers)
        found, missing = self._strings[places], np.flatnonzero(self._numbers[places] != numbers)
        for row in missing.tolist():
            number, place = numbers.item(row), places.item(row)
            found[row] = self._strings[place] = self._decode(number)
            self._numbers[place] = number
        return found


class SharedList(list[str]):
    """A list that every step hands out again, so nobody may change it. Its copies are plain lists."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A batch's agents share this list. Change a copy: list(it).")

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __delitem__ = __iadd__ = __imul__ = __setitem__ = _refuse

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...]]]:
        return list, (tuple(self),)
