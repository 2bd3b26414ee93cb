"""The part of every aerial policy that turns an observation into patches."""

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import FEATURES, Eyes
from gela_core import InputError
from gela_envs.contracts.world import Arrays


class FramePatches(nn.Module):
    """It has weights only for the "pixels" encoder: a small convolutional network each for colour and depth."""

    def __init__(self, eyes: Eyes | None) -> None:
        super().__init__()
        if eyes is None:
            raise InputError("This policy is for the aerial task only. Indoors, use the policy 'gela'.")
        self.eyes = eyes
        self.mean_width = 4 if eyes.encoder == "pixels" else sum(eyes.widths)
        if eyes.encoder == "pixels":
            self.colour = _convolutions(3, eyes.widths[0], eyes.grid)
            self.depth = _convolutions(1, eyes.widths[1], eyes.grid)

    def forward(self, seen: Arrays, device: torch.device) -> tuple[Tensor, Tensor]:
        """Returns colour and depth features (states, 16, width), from what `Eyes.see` gave."""
        if self.eyes.encoder != "pixels":
            colour, depth = (on_device(seen[name].copy(), device).float() for name in FEATURES)
            return colour, depth
        return self.convolved(*(on_device(seen[name].copy(), device).float() for name in ("rgb", "depth")))

    def convolved(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        rgb, depth = rgb.permute(0, 3, 1, 2), depth.permute(0, 3, 1, 2)
        return self.colour(rgb / 127.5 - 1).transpose(1, 2), self.depth(2 * depth - 1).transpose(1, 2)

    def means(self, seen: Arrays) -> np.ndarray:
        """Returns (states, mean_width): each whole frame's mean, which is what the history remembers of it."""
        if self.eyes.encoder == "pixels":
            means = [seen["rgb"].mean(axis=(1, 2)) / 255, seen["depth"].mean(axis=(1, 2), dtype=np.float32)]
        else:
            means = [seen[name].mean(axis=1, dtype=np.float32) for name in FEATURES]
        return np.concatenate(means, axis=1, dtype=np.float32)


def _convolutions(channels: int, width: int, grid: tuple[int, int]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, width // 2, 4, stride=4),
        nn.ReLU(),
        nn.Conv2d(width // 2, width, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(grid),
        nn.Flatten(2),
    )
