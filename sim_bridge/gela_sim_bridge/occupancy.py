"""Where a scene is solid, on a lattice of 2 m cubes."""

from typing import Protocol

import numpy as np

CELL_M = 2.0  # cell (i, j, k) reaches from CELL_M · (i, j, k) to CELL_M · (i + 1, j + 1, k + 1), north, east, down


class Occupancy(Protocol):
    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        """A boolean block of cells, from the cell `first` on."""
