"""View features as tensors. A GPU holds the whole table, so that only row numbers are sent to it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from gela_agent.devices import on_device
from gela_envs.contracts.world import Arrays
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.views import VIEWS


@dataclass(frozen=True)
class ViewFeatures:
    """Each method gives a fresh (len(states), width), from the observation's own panoramas if it has them."""

    table: FeatureTable | None
    device: torch.device

    def views(self, observation: Arrays, states: np.ndarray, views: np.ndarray) -> Tensor:
        if "panorama" in observation:
            return on_device(observation["panorama"][states, views], self.device)
        table, rows = self._table(), observation["panorama_row"][states]
        if self.device.type == "cpu":
            return torch.from_numpy(table.views(rows, views))
        return _resident(table, self.device)[0].index_select(0, on_device(rows * VIEWS + views, self.device))

    def means(self, observation: Arrays, states: np.ndarray) -> Tensor:
        if "panorama" in observation:
            return on_device(observation["panorama"][states].mean(axis=1), self.device)
        table, rows = self._table(), observation["panorama_row"][states]
        if self.device.type == "cpu":
            return torch.from_numpy(table.means(rows))
        return _resident(table, self.device)[1].index_select(0, on_device(rows, self.device))

    def _table(self) -> FeatureTable:
        if self.table is None:
            raise ValueError('The observation has no "panorama". To read "panorama_row", call policy.attach(world).')
        return self.table


@lru_cache(maxsize=2)  # training's table, and validation's if that is not mixed
@torch.inference_mode(False)  # it may first be asked for while acting, and then learnt from
def _resident(table: FeatureTable, device: torch.device) -> tuple[Tensor, Tensor]:
    """Every view, and every panorama's mean."""
    rows, views = np.arange(len(table)), torch.empty(len(table), VIEWS, table.width, device=device)
    for first in range(0, len(rows), 256):
        views[first : first + 256] = torch.from_numpy(table.panoramas(rows[first : first + 256]))
    return views.flatten(0, 1), on_device(table.means(rows), device)
