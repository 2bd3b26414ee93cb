"""How often `gela compare`'s 95% interval covers a known difference, in simulated pairs of agents.

A path has a difficulty for both agents and another for each, which its instructions share. So they are correlated,
and so is the difference between the agents. Each seed makes an agent better or worse on every path.
"""

from typing import NamedTuple

import numpy as np
import tyro
from scipy import stats

from gela_training.experiments.intervals import difference

SKILLS = (-0.3, -0.15)  # A's and B's: SR 44 and 47
PATH_SPREAD, OWN_PATH_SPREAD = 1.2, 1.3  # against 1 for an instruction's own luck


class Case(NamedTuple):
    paths: int
    seeds: tuple[int, int] = (1, 1)
    seed_spread: float = 0.0  # 0.1 moves SR by about two points


CASES = (
    *(Case(paths) for paths in (783, 100, 30)),
    *(Case(783, seeds, 0.1) for seeds in ((3, 3), (5, 5), (2, 2), (3, 10))),
    Case(783, (3, 3), 0.3),
    Case(783, (3, 3)),
    Case(100, (3, 3), 0.1),
)


def successes(case: Case, rng: np.random.Generator) -> list[np.ndarray]:
    """A's and B's, as (seeds, episodes, 1), with three instructions on each path."""
    shared, found = PATH_SPREAD * rng.normal(size=(case.paths, 1)), []
    for skill, seeds in zip(SKILLS, case.seeds, strict=True):
        own = OWN_PATH_SPREAD * rng.normal(size=(case.paths, 1)) + case.seed_spread * rng.normal(size=(seeds, 1, 1))
        found.append((skill + shared + own + rng.normal(size=(seeds, case.paths, 3)) > 0).reshape(seeds, -1, 1) * 1.0)
    return found


def coverage(case: Case, pairs: int, by_paths: bool = True) -> float:
    """Unless `by_paths`, episodes are taken to be independent and a side's seeds are averaged, as is often done."""
    spread = np.linalg.norm([PATH_SPREAD, OWN_PATH_SPREAD, case.seed_spread, 1])
    truth, rng, covered = np.diff(stats.norm.cdf(np.array(SKILLS) / spread)).item(), np.random.default_rng(0), 0
    paths = (np.arange(3 * case.paths) // (3 if by_paths else 1)).tolist()
    for _ in range(pairs):
        a, b = (each if by_paths else each.mean(axis=0, keepdims=True) for each in successes(case, rng))
        found = difference(a, b, paths)
        covered += found.low.item() <= truth <= found.high.item()
    return covered / pairs


def main(pairs: int = 1000) -> None:
    print("| Paths | Seeds of A, B | Spread of seeds | Covered | Resampling episodes alone |\n|---|---|---|---|---|")
    for case in CASES:
        shares = (f"{coverage(case, pairs, by_paths):.1%}" for by_paths in (True, False))
        print(
            "|", " | ".join([str(case.paths), f"{case.seeds}"[1:-1], str(case.seed_spread), *shares]), "|", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
