"""What makes a world cheap to copy, as tree search needs: its data is shared, and only its agents are copied."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Self


class Shared:
    """An object that never changes. A copy is the object itself, and a pickle only says how to open it again."""

    reopening: tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.reopening


class PartlyShared(Shared):
    """An object whose copies share all but the attributes that `CHANGING` names."""

    CHANGING: ClassVar[tuple[str, ...]]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(vars(self) | deepcopy(self.__getstate__(), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return *self.reopening, self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.CHANGING}
