"""Random numbers as a function of a seed and a place, so that no generator's state has to be kept."""

import zlib
from typing import Any

import numpy as np
from numba import njit


def derive_seed(*parts: object) -> int:
    """Returns a seed that depends only on the arguments, so that resuming needs no generator's state."""
    words = [zlib.crc32(str(part).encode()) for part in parts]
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0] >> np.uint64(1))


def random_below(limits: np.ndarray | int, keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """Whole numbers in [0, limit)."""
    bits = _random_bits(keys, np.full(len(keys), counters, np.uint64))
    return (bits % np.asarray(limits, np.uint64)).astype(np.int64)


@njit(cache=True)
def deal(keys: np.ndarray, dealt: np.ndarray, slots: np.ndarray, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the next episode of each slot's own sequence, and a seed for it. It counts them in `dealt`."""
    numbers, seeds = np.empty(len(slots), np.int64), np.empty(len(slots), np.uint64)
    for index, slot in enumerate(slots):
        ticket = _random_bits(keys[slot], dealt[slot])
        numbers[index] = _random_bits(ticket, np.uint64(0)) % np.uint64(episodes)
        seeds[index] = _random_bits(ticket, np.uint64(1))
        dealt[slot] += np.uint64(1)
    return numbers, seeds


@njit(cache=True)
def _random_bits(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator seeded with `key`. Both are uint64, or arrays of it."""
    bits = key + (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
