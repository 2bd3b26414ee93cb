"""With no labels, a word is taken to be about as far through its text as its step is through the route."""

from typing import Any, TypeVar

Values = TypeVar("Values", bound=Any)  # an array or a tensor


def lead(route_share: Values, text_share: Values, spread: float, pace: float = 1.0) -> Values:
    """Returns how many spreads a step is ahead of a word. Both shares run from 0 to 1, and they broadcast.

    After a share s of its steps, a route is expected to be s ** pace through its text, give or take `spread`.
    """
    return (route_share**pace - text_share) / spread


def log_fit(leads: Values) -> Values:
    """Returns −lead² / 2, the log of how well a word fits a step. A perfect fit is 0."""
    return -0.5 * leads**2
