"""The pieces of a split's summary, which has the counts of GELA's Table 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def text_counts(texts: Sequence[str]) -> dict[str, Any]:
    return {"words": spread([len(text.split()) for text in texts])} if texts else {}


def spread(values: Any) -> dict[str, float]:
    return {"min": float(np.min(values)), "mean": float(np.mean(values)), "max": float(np.max(values))}


def shares(counts: Mapping[str, int]) -> dict[str, float]:
    return {name: count / sum(counts.values()) for name, count in counts.items() if any(counts.values())}
