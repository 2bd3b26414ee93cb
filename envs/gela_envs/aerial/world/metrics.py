"""AerialVLN's scores for one flight."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from gela_envs.aerial.dataset import AerialDataset
from gela_envs.contracts.world import Ending
from gela_envs.warping import begin_alignment, extend_alignment

SUCCESS_RADIUS_M = 20.0
METRICS = ("tl", "ne", "sr", "osr", "ndtw", "sdtw", "ne_3d", "sr_3d", "osr_3d", "steps")
_GAPS_AT_ONCE = 10**5  # between a path and its reference; all of a long flight's would take gigabytes

Point = Sequence[float]


class FlightJudge:
    """Scores the flights of one split."""

    names: tuple[str, ...] = METRICS
    success = "sr"  # the metric that a reward goes by

    def __init__(self, dataset: AerialDataset) -> None:
        self.dataset = dataset

    def scores(self, episode: int, visited: Sequence[Point], may_succeed: bool) -> dict[str, float]:
        flight = self.dataset.flight(episode)
        return flight_scores(visited, flight.goal, flight.reference, may_succeed)


def may_succeed(ending: Ending, rule: str) -> bool:
    return ending == Ending.STOPPED or (rule == "any_ending" and ending != Ending.FAULT)


def flight_scores(visited: Sequence[Point], goal: Point, reference: np.ndarray, may_succeed: bool) -> dict[str, float]:
    """Scores the start and each step's position. As in the benchmark, NE, SR and OSR ignore height."""
    path = [position for position, _ in groupby(visited)]
    flat = [math.dist(position[:2], goal[:2]) for position in path]
    full = [math.dist(position, goal) for position in path]
    success = float(may_succeed and flat[-1] <= SUCCESS_RADIUS_M)
    fidelity = ndtw(np.array(path, float), reference)
    return {
        "tl": math.fsum(math.dist(*move) for move in pairwise(path)),
        "ne": flat[-1],
        "sr": success,
        "osr": float(min(flat) <= SUCCESS_RADIUS_M),
        "ndtw": fidelity,
        "sdtw": success * fidelity,
        "ne_3d": full[-1],
        "sr_3d": float(may_succeed and full[-1] <= SUCCESS_RADIUS_M),
        "osr_3d": float(min(full) <= SUCCESS_RADIUS_M),
        "steps": float(len(visited) - 1),
    }


def ndtw(path: np.ndarray, reference: np.ndarray) -> float:
    """Returns exp(−DTW / (20 m · reference rows)), in 3-D. Rows that turns repeat count, as in the benchmark."""
    costs = np.empty(len(reference) + 1)
    rows = np.arange(len(reference))
    begin_alignment(costs)
    for some in np.array_split(path, math.ceil(len(path) * len(reference) / _GAPS_AT_ONCE)):
        for gaps in np.linalg.norm(some[:, None] - reference[None, :, :3], axis=-1):
            extend_alignment(costs, gaps, rows)
    return math.exp(-costs[-1] / (SUCCESS_RADIUS_M * len(reference)))
