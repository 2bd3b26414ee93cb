"""How frames become features. Frozen encoders run where the frames are made, so that pixels never travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, TypeVar

import numpy as np
from gymnasium import spaces

from gela_agent.encoders.resnets import RANDOM, colour_digest, depth_digest
from gela_agent.encoders.runtimes import Encoder, resnet_encoder
from gela_core import InputError
from gela_core.identity.digests import Inputs
from gela_envs import World, WorldOptions, WorldWrapper
from gela_envs.aerial.encoders import HANDCRAFTED_ENCODERS, histograms, regions
from gela_envs.contracts.world import Arrays

CELLS = 16  # every encoder gives a grid of this many patches
FEATURES = ("colour_features", "depth_features")

Options = TypeVar("Options", bound=WorldOptions)
# It encodes for some eyes on some device, here or in another process.
Encode = Callable[["Eyes", str, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
FRAME_MODELS = ("depth_weights", "colour_model")  # the settings of `Eyes` that name a pretrained model


@dataclass(frozen=True)
class Eyes:
    """The frames that an aerial policy sees, and its encoder."""

    # "histogram" and "regions", which adds shapes, have no weights, and "resnet" has frozen ones. "pixels" keeps the
    # frames, and the policy trains an encoder.
    encoder: Literal["histogram", "resnet", "pixels", "regions"] = "resnet"
    rgb_size: int = 224  # pixels across the square colour frame
    depth_size: int = 256  # pixels across the square depth frame
    # For "resnet": a name on the Hugging Face hub, a folder, or torchvision's file, such as resnet50-0676ba61.pth.
    colour_model: str = "microsoft/resnet-50"
    # "resnet" needs it: DD-PPO's gibson-2plus-resnet50.pth, or "random" for fixed random weights.
    depth_weights: str | None = None

    def __post_init__(self) -> None:
        if self.encoder == "regions" and self.rgb_size != self.depth_size:
            raise InputError("The encoder 'regions' needs colour and depth frames of one size. Give both the same.")

    @property
    def widths(self) -> tuple[int, int]:
        """Returns the widths of a patch's colour and depth features."""
        widths = {"histogram": histograms.WIDTHS, "regions": regions.WIDTHS, "resnet": (2048, 128), "pixels": (48, 16)}
        return widths[self.encoder]

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        return (4, 4) if self.encoder == "resnet" else histograms.GRID

    def like(self, other: "Eyes") -> bool:
        """Tells whether they are the same but for their frozen weights, which `inputs` tells apart."""
        return (self.encoder, self.rgb_size, self.depth_size) == (other.encoder, other.rgb_size, other.depth_size)

    @cached_property
    def inputs(self) -> Inputs:
        """The digests of its frozen weights, as they were when first needed."""
        if self.encoder != "resnet":
            return {}
        depth = depth_digest(self.named_depth_weights())
        return {"depth weights": (depth,), "colour model": (colour_digest(self.colour_model),)}

    def encoder_on(self, device: str) -> Encoder:
        """Returns a new encoder on that device. The "pixels" kind has none."""
        if self.encoder in HANDCRAFTED_ENCODERS:
            return HANDCRAFTED_ENCODERS[self.encoder]
        return resnet_encoder(self.colour_model, self.named_depth_weights(), device)

    def named_depth_weights(self) -> str:
        """Refuses to leave the depth ResNet random unless that was asked for."""
        if self.depth_weights is None:
            raise InputError(
                "The encoder 'resnet' needs the depth network's weights. Get gibson-2plus-resnet50.pth from "
                "habitat-lab's DD-PPO models, and pass it as --eyes.depth-weights. To try things out on random "
                f"weights, pass --eyes.depth-weights {RANDOM}."
            )
        return self.depth_weights

    def see(self, observation: Arrays, device: str = "cpu", encode: Encode | None = None) -> Arrays:
        """Returns an environment's observation as a trajectory keeps it. One that is already so is left alone."""
        if FEATURES[0] in observation:
            return observation
        if "rgb" not in observation:
            raise InputError("The policy needs frames, but the simulator is 'none'. Choose another.")
        rest = {name: rows for name, rows in observation.items() if name not in ("rgb", "depth")}
        if self.encoder == "pixels":
            return observation | {"depth": observation["depth"].astype(np.float16)}
        encoded = (encode or _encode_here)(self, device, observation["rgb"], observation["depth"])
        return rest | {name: values.astype(np.float16) for name, values in zip(FEATURES, encoded, strict=True)}


def _encode_here(eyes: Eyes, device: str, rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _encoder(eyes, device, *eyes.inputs.values())(rgb, depth)


@lru_cache(maxsize=8)
def _encoder(eyes: Eyes, device: str, *content: tuple[str, ...]) -> Encoder:
    """Loads an encoder once. `content` has the weights' digests, so that a file which has changed is loaded again."""
    return eyes.encoder_on(device)


def with_frame_encoder(options: Options, eyes: Eyes, device: str = "cpu") -> Options:
    """Returns options whose world's frames, if any, pass through the encoder. `device` is for a frozen one."""
    if not options.task.has("rgb_size"):
        return options
    wrappers = (*(each for each in options.wrappers if not isinstance(each, _Encoding)), _Encoding(eyes, device))
    return options.changed(rgb_size=eyes.rgb_size, depth_size=eyes.depth_size, wrappers=wrappers)


def has_resnets(options: WorldOptions) -> bool:
    return any(isinstance(each, _Encoding) and each.eyes.encoder == "resnet" for each in options.wrappers)


def encoded_by(options: Options, encode: Encode) -> Options:
    """Returns the options of the same world, with its frames passed through `encode`."""
    wrappers = (replace(each, encode=encode) if isinstance(each, _Encoding) else each for each in options.wrappers)
    return options.changed(wrappers=tuple(wrappers))


@dataclass(frozen=True)
class _Encoding:
    eyes: Eyes
    device: str
    encode: Encode | None = None

    def __call__(self, world: World) -> World:
        return EncodedFrames(world, self.eyes, self.device, self.encode)


class EncodedFrames(WorldWrapper):
    def __init__(self, world: World, eyes: Eyes, device: str, encode: Encode | None = None) -> None:
        super().__init__(world)
        self.eyes, self.teacher_repeats = eyes, world.teacher_repeats
        self._see = partial(eyes.see, device=device, encode=encode)
        boxes = dict(world.observation_space)
        # Encoding a blank frame finds a missing model or a bad file before any simulator starts.
        blank = {name: np.zeros((1, *(box.shape or ())), box.dtype) for name, box in boxes.items()}
        for name, rows in self._see(blank).items():
            if rows.dtype == np.float16:
                boxes[name] = spaces.Box(-np.inf, np.inf, rows.shape[1:], rows.dtype.type)
        dropped = () if eyes.encoder == "pixels" else ("rgb", "depth")
        self.observation_space = spaces.Dict({name: box for name, box in boxes.items() if name not in dropped})
        self.observes_slowly = eyes.encoder == "resnet"

    def observe(self, slots: np.ndarray) -> Arrays:
        return self.observe_later(slots)()

    def observe_later(self, slots: np.ndarray) -> Callable[[], Arrays]:
        return partial(self._see, self.world.observe(slots))
