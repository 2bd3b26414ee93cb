"""The strings and lists in a single environment's `info`, in forms that other libraries can put into arrays.

Tianshou passes each value to `np.asarray`, and needs the same shape at every step. TorchRL passes a batch's values to
`np.stack`, after filling gaps with `np.zeros_like`. It needs numbers back, and writes them over any observation of the
same name.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_NO_NUMBERS = np.zeros(0, np.int64)


class _Stackable:
    """`np.stack` and `np.zeros_like` take its `numbers` in its place. NumPy's other functions take its content."""

    numbers = _NO_NUMBERS

    def __array_function__(self, function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        as_numbers = function in (np.stack, np.zeros_like)
        plain_kwargs = {name: _unwrapped(value, as_numbers) for name, value in kwargs.items()}
        return function.__wrapped__(*_unwrapped(args, as_numbers), **plain_kwargs)  # type: ignore[attr-defined]


class InfoText(_Stackable, str):
    """A string. Its numbers are the observation of the same name, such as an instruction's token ids, or none."""


class InfoList(_Stackable, list[Any]):
    """A list whose length changes from step to step, and which an array therefore holds as one object."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        holder = np.empty((), object)
        holder[()] = self
        return holder


def _unwrapped(argument: Any, as_numbers: bool) -> Any:
    """Return the argument of a NumPy function with none of the classes above in it."""
    if isinstance(argument, _Stackable) and as_numbers:
        return argument.numbers
    if isinstance(argument, InfoText):
        return str(argument)
    if isinstance(argument, list):
        return [_unwrapped(item, as_numbers) for item in argument]
    if isinstance(argument, tuple):
        return tuple(_unwrapped(item, as_numbers) for item in argument)
    return argument


def single_info(info: Mapping[str, np.ndarray], observation: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first agent's entries of a world's `info`. Vectors stay arrays, and the rest are Python's values."""
    entries = {}
    for name, rows in info.items():
        value = rows.item(0) if rows.ndim == 1 else rows[0]
        if isinstance(value, list):
            value = InfoList(value)
        elif isinstance(value, str):
            value = InfoText(value)
            if isinstance(observation.get(name), np.ndarray):
                value.numbers = observation[name].copy()
        elif isinstance(value, dict | set):
            value = value.copy()
        entries[name] = value
    return entries
