"""The error that every package raises for a user's mistake."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """A bad file or argument. The message names the place and the way out; `gela` exits with code 2."""


def require_choice(what: str, name: object, choices: Collection[str]) -> None:
    """Refuse a name that is not among the choices, suggesting the nearest one."""
    if name in choices:
        return
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} The choices are: {', '.join(choices)}.")


def require_between(low: float, high: float, **settings: float | None) -> None:
    """Refuses a setting that is outside [low, high]. A setting of None is accepted."""
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
            raise InputError(f"{name} must be {bounds}, not {value}.")


def require_at_least(low: float, **settings: float | None) -> None:
    require_between(low, float("inf"), **settings)


class SimulatorFault(OSError):
    """A simulator died, hung, or sent a frame that cannot be trusted. A restart may cure it."""


class PolicyFault(OSError):
    """A policy server gave no answer in time, or has lost an episode. That episode cannot go on."""
