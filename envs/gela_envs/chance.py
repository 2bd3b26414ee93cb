"""Random numbers as a function of a key and a counter, so that a batch of agents needs no generator each."""

import numpy as np


def random_bits(keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """Output number `counter` of the SplitMix64 generator seeded with each uint64 key."""
    bits = keys + np.multiply(np.asarray(counters, np.uint64) + np.uint64(1), np.uint64(0x9E3779B97F4A7C15))
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def random_below(limits: np.ndarray | int, keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """Whole numbers in [0, limit)."""
    return (random_bits(keys, counters) % np.asarray(limits, np.uint64)).astype(np.int64)
