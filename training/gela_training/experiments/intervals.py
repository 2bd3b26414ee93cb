"""95% intervals that allow for the two kinds of chance in a score: which paths, and which seeds.

Paths are resampled whole, with all their instructions. Seeds are too few for a bootstrap's percentiles, so they are
resampled by leaving one out, and the interval is Student's with Welch's degrees of freedom:

    variance = V_paths + Σ over the sides of max(V_seeds − V_both, 0)

V_both is what seeds would differ by on these paths even if they were equally good. Each of the others includes it.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads `stats`, slow to import, only when it is used

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """Each field has a number for each metric. All but `value` are NaN if there is only one path."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray  # two-sided, against a true value of 0


def mean(values: np.ndarray, paths: Sequence[Hashable]) -> Estimate:
    """Returns the mean of `values`, which are (seeds, episodes, metrics). `paths` has a key for each episode."""
    return _estimate([values], paths)


def difference(a: np.ndarray, b: np.ndarray, paths: Sequence[Hashable]) -> Estimate:
    """Returns the mean of b minus that of a, on the same episodes. Their seeds are taken to be unrelated."""
    return _estimate([-np.asarray(a, float), b], paths)


def _estimate(sides: Sequence[np.ndarray], paths: Sequence[Hashable]) -> Estimate:
    """Returns the sum of the sides' means."""
    numbers = {path: number for number, path in enumerate(dict.fromkeys(paths))}
    total = np.sum([side.mean(axis=0) for side in sides], axis=0)  # (episodes, metrics)
    value = total.mean(axis=0)
    count = len(numbers)
    if count < 2:
        return Estimate(value, *np.full((3, len(value)), np.nan))
    seeded = [side for side in sides if len(side) > 1]
    rows = np.concatenate([total[None], *(side - side.mean(axis=0) for side in seeded)])
    variances = _variance_of_means(rows, np.array([numbers[path] for path in paths]))
    by_paths, *by_both = np.split(variances, np.cumsum([1, *map(len, seeded)])[:-1])
    variance = by_paths[0]
    welch_sum = variance**2 / (count - 1)  # Σ V² / degrees of freedom
    for side, both in zip(seeded, by_both, strict=True):
        by_seeds = scipy.stats.sem(side.mean(axis=1)) ** 2  # which is the jackknife's, for a mean
        variance = variance + np.maximum(by_seeds - both.mean(axis=0) / (len(side) - 1), 0)
        welch_sum = welch_sum + by_seeds**2 / (len(side) - 1)
    error = np.sqrt(variance)
    all_agree = variance < 1e-24
    p_of_one_sign = np.where(value, 0.5 ** (count - 1), 1)  # the chance that all paths have the same sign
    with np.errstate(divide="ignore", invalid="ignore"):
        student = scipy.stats.t(np.clip(variance**2 / welch_sum, 1, count - 1))
        margin = np.where(all_agree, 0, student.ppf(0.975) * error)
        p = np.where(all_agree, p_of_one_sign, 2 * student.sf(abs(value) / error))
    return Estimate(value, value - margin, value + margin, p)


def _variance_of_means(rows: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Takes (rows, episodes, metrics), and returns (rows, metrics): how each mean varies with the paths drawn."""
    sizes = np.bincount(paths)
    count = len(sizes)
    sums = np.zeros((count, len(rows), rows.shape[2]))
    np.add.at(sums, paths, rows.swapaxes(0, 1))

    def means(drawn: np.ndarray, axis: int) -> np.ndarray:
        times = np.apply_along_axis(np.bincount, axis, drawn, minlength=count).astype(float)
        return (times @ sums.reshape(count, -1)).T / (times @ sizes)

    found = scipy.stats.bootstrap(
        (np.arange(count),), means, n_resamples=_RESAMPLES, batch=200, method="percentile", rng=0
    )
    return found.standard_error.reshape(len(rows), -1) ** 2 * count / (count - 1)
