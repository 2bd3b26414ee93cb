"""The benchmark's frozen encoders: ImageNet's ResNet-50 for colour, and DD-PPO's for depth."""

import argparse
import logging
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.encoders.loading import pretrained
from gela_core import InputError

_GRID = 4
_PLANES, _GROUPS = 32, 16
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))  # mean and deviation


class FrozenResNets:
    """Always in evaluation mode, so a frame's features do not depend on the rest of its batch."""

    def __init__(self, colour_model: str, depth_weights: str | None, device: str) -> None:
        self._device = device
        self._depth = depth_resnet(depth_weights).to(device).eval()
        self._colour = _colour_resnet(colour_model).to(device).eval()
        self._mean, self._deviation = torch.tensor(_IMAGENET, device=device)[..., None, None]

    @torch.inference_mode()
    def encode(self, rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(frames, 16, 2048) and (frames, 16, 128)."""
        colours, depths = (torch.as_tensor(each, device=self._device).permute(0, 3, 1, 2) for each in (rgb, depth))
        seen = self._colour((colours / 255 - self._mean) / self._deviation).last_hidden_state
        return _patches(seen), _patches(self._depth(depths))


def _patches(maps: Tensor) -> np.ndarray:
    return functional.adaptive_avg_pool2d(maps, _GRID).flatten(2).transpose(1, 2).cpu().numpy()


def _colour_resnet(name: str) -> nn.Module:
    model = pretrained("ResNetForImageClassification", name, use_safetensors=True).resnet
    if (width := model.config.to_dict()["hidden_sizes"][-1]) != 2048:
        raise InputError(f"{name} gives {width} features, not 2048. Use a ResNet-50 or larger.")
    return model


def depth_resnet(weights: str | None) -> nn.Module:
    """The modules are named as in Habitat's checkpoint."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # without weights, every process must still make the same ones
        stages, width = {}, _PLANES
        for stage, blocks in enumerate((3, 4, 6, 3)):
            planes = _PLANES * 2**stage
            first = _Bottleneck(width, planes, stride=2 if stage else 1)
            stages[f"layer{stage + 1}"] = nn.Sequential(
                first, *(_Bottleneck(4 * planes, planes) for _ in range(blocks - 1))
            )
            width = 4 * planes
        stem = nn.Sequential(*_convolution(1, _PLANES, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        backbone = nn.Sequential(OrderedDict(conv1=stem, **stages))
        compression = nn.Sequential(*_convolution(width, 128, 3, groups=1), nn.ReLU())
    network = nn.Sequential(OrderedDict(halve=nn.AvgPool2d(2), backbone=backbone, compression=compression))
    if weights is None:
        logging.getLogger(__name__).warning("No depth_weights were given, so the depth encoder keeps random ones.")
    else:
        _load_habitats(network, Path(weights).expanduser())
    return network.requires_grad_(False)


def _load_habitats(network: nn.Module, path: Path) -> None:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # the file keeps its training flags in one
            tensors = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
        parts = ((name.split("."), tensor) for name, tensor in tensors.items())
        network.load_state_dict(
            {".".join(name[3:]): tensor for name, tensor in parts if name[2:3] == ["visual_encoder"]}
        )
    except (OSError, EOFError, LookupError, TypeError, RuntimeError, pickle.UnpicklingError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not DD-PPO's depth encoder ({reason}). Give gibson-2plus-resnet50.pth.") from None


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = _GROUPS) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(groups, outputs)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, planes: int, stride: int = 1) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            *(*_convolution(inputs, planes, 1), nn.ReLU()),
            *(*_convolution(planes, planes, 3, stride), nn.ReLU()),
            *_convolution(planes, 4 * planes, 1),
        )
        self.downsample = nn.Sequential(*_convolution(inputs, 4 * planes, 1, stride) if inputs != 4 * planes else ())

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.convs(x) + self.downsample(x))
