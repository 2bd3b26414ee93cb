"""The benchmark's frozen encoders: ImageNet's ResNet-50 for colour, and DD-PPO's for depth."""

import argparse
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.encoders.loading import pretrained, pretrained_network
from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs.language.hub import model_digest

RANDOM = "random"  # in place of the depth encoder's file: fixed random weights, for trying things out
_GRID = 4
_PLANES, _GROUPS = 32, 16
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}
_UNFIT = (
    OSError,
    EOFError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    pickle.UnpicklingError,
    SafetensorError,
)
_TORCHVISION_NAMES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^(conv|bn)1": r"embedder.embedder.\1",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
    r"downsample\.0": "shortcut.conv",
    r"downsample\.1": "shortcut.bn",
    r"\bconv\b": "convolution",
    r"\bbn\b": "normalization",
}


class FrozenResNets(nn.Module):
    """Both ResNets, always in evaluation mode, so that a frame's features do not depend on the rest of its batch."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, colour_model: str, depth_weights: str) -> None:
        super().__init__()
        self.depth, self.colour = depth_resnet(depth_weights), _colour_resnet(colour_model)
        for name, values in _IMAGENET.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None])
        self.eval().requires_grad_(False)

    def forward(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        """Turns frames (frames, height, width, channels) into patches (frames, 16, 2048) and (frames, 16, 128)."""
        colours, depths = (each.permute(0, 3, 1, 2).to(self.mean.dtype) for each in (rgb, depth))
        seen = self.colour((colours / 255 - self.mean) / self.deviation).last_hidden_state
        return _patches(seen), _patches(self.depth(depths))


def colour_digest(colour_model: str) -> str:
    return _weights_digest(colour_model) if _is_file(colour_model) else model_digest(colour_model)


def depth_digest(depth_weights: str) -> str:
    return RANDOM if depth_weights == RANDOM else _weights_digest(depth_weights)


def _weights_digest(file: str) -> str:
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"There is no file {path}. Say where the frozen encoder's weights are.")
    return file_digest(path)


def _patches(maps: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(maps, _GRID).flatten(2).transpose(1, 2)


def _is_file(colour_model: str) -> bool:
    return Path(colour_model).suffix.lower() in (".pth", ".pt", ".safetensors")


def _colour_resnet(name: str) -> nn.Module:
    if _is_file(name):
        return _torchvisions(Path(name).expanduser())
    if (kind := pretrained("AutoConfig", name).model_type) != "resnet":
        raise InputError(
            f"{name} is a {kind} model, and the encoder 'resnet' needs a ResNet. Give microsoft/resnet-50."
        )
    model = pretrained_network("ResNetModel", name)
    if (width := model.config.to_dict()["hidden_sizes"][-1]) != 2048:
        raise InputError(f"{name} gives {width} features, not 2048. Use a ResNet-50 or larger.")
    return model


def _torchvisions(path: Path) -> nn.Module:
    """Loads torchvision's ResNet-50 file into the ResNet of `transformers`, which differs only in its names."""
    from transformers import ResNetConfig, ResNetModel

    with torch.random.fork_rng(devices=[]):
        model = ResNetModel(ResNetConfig())
    with _refusing(path, "torchvision's ResNet-50", "resnet50-0676ba61.pth"):
        plain = path.suffix.lower() == ".safetensors"
        tensors = safetensors.torch.load_file(path) if plain else torch.load(path, "cpu", weights_only=True)
        model.load_state_dict({_renamed(name): tensors[name] for name in tensors if not name.startswith("fc.")})
    return model


def _renamed(name: str) -> str:
    for theirs, ours in _TORCHVISION_NAMES.items():
        name = re.sub(theirs, ours, name)
    return name


def depth_resnet(weights: str) -> nn.Module:
    """Returns DD-PPO's depth ResNet, whose modules are named as in Habitat's checkpoint."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # without weights, every process must still make the same ones
        stages, width = {}, _PLANES
        for stage, blocks in enumerate((3, 4, 6, 3)):
            planes = _PLANES * 2**stage
            first = _Bottleneck(width, planes, stride=2 if stage else 1)
            later = [_Bottleneck(4 * planes, planes) for _ in range(blocks - 1)]
            stages[f"layer{stage + 1}"] = nn.Sequential(first, *later)
            width = 4 * planes
        stem = nn.Sequential(*_convolution(1, _PLANES, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        backbone = nn.Sequential(OrderedDict(conv1=stem, **stages))
        compression = nn.Sequential(*_convolution(width, 128, 3, groups=1), nn.ReLU())
    network = nn.Sequential(OrderedDict(halve=nn.AvgPool2d(2), backbone=backbone, compression=compression))
    if weights != RANDOM:
        _load_habitats(network, Path(weights).expanduser())
    return network.requires_grad_(False)


def _load_habitats(network: nn.Module, path: Path) -> None:
    with _refusing(path, "DD-PPO's depth encoder", "gibson-2plus-resnet50.pth"):
        with torch.serialization.safe_globals([argparse.Namespace]):  # the file keeps its training flags in one
            tensors = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
        parts = ((name.split("."), tensor) for name, tensor in tensors.items())
        own = {".".join(name[3:]): tensor for name, tensor in parts if name[2:3] == ["visual_encoder"]}
        network.load_state_dict(own)


@contextmanager
def _refusing(path: Path, what: str, usual_name: str) -> Iterator[None]:
    try:
        yield
    except _UNFIT as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not {what} ({reason}). Give {usual_name}.") from None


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
