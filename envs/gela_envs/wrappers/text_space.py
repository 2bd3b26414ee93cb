"""A Gymnasium space for any Unicode text."""

import multiprocessing
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

_LONGEST = 1_000_000  # characters
_BYTES = 4 * _LONGEST + 1


class AnyText(spaces.Text):
    """A space for any Unicode text. Gymnasium's needs every character listed, and instructions come in any script."""

    def __init__(self) -> None:
        super().__init__(_LONGEST, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return super().sample(mask or (None if probability else (20, None)), probability)

    def __repr__(self) -> str:
        return "AnyText()"


class _SharedTexts:
    """`AsyncVectorEnv` reads its shared memory once, and expects a live view, of which it returns copies."""

    def __init__(self, buffers: list[Any]) -> None:
        self._buffers = buffers

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: int) -> str:
        return self._buffers[index].value.decode()

    def __deepcopy__(self, _: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)


@create_shared_memory.register(AnyText)
def _create(_: AnyText, n: int = 1, ctx: Any = multiprocessing) -> list[Any]:
    return [ctx.RawArray("c", _BYTES) for _ in range(n)]


@read_from_shared_memory.register(AnyText)
def _read(_: AnyText, buffers: list[Any], n: int = 1) -> _SharedTexts:
    return _SharedTexts(buffers)


@write_to_shared_memory.register(AnyText)
def _write(_: AnyText, index: int, text: str, buffers: list[Any]) -> None:
    buffers[index].value = text.encode()
