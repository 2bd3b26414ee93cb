"""Random numbers as a function of a key and a counter, so that a batch of agents needs no generator each."""

import numpy as np
from numba import njit


def random_bits(keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """Output number `counter` of the SplitMix64 generator seeded with each uint64 key."""
    return _split_mix(np.ascontiguousarray(keys, np.uint64), np.full(len(keys), counters, np.uint64))


def random_below(limits: np.ndarray | int, keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """Whole numbers in [0, limit)."""
    return (random_bits(keys, counters) % np.asarray(limits, np.uint64)).astype(np.int64)


@njit(cache=True)
def _split_mix(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """It overwrites the counters."""
    for index, key in enumerate(keys):
        bits = key + (counters[index] + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        counters[index] = bits ^ (bits >> np.uint64(31))
    return counters
