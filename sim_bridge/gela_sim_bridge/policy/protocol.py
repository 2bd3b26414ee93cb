"""The policy protocol. A message is a MessagePack header, then one raw frame for each array that it lists."""

import ipaddress
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
import numpy as np

from gela_core.errors import InputError
from gela_core.identity.digests import OTHER_WORDS, require_same_inputs, shown_inputs

VERSION = 1
DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
HEADER_LIMIT_BYTES = 1 << 18  # of a request

EpisodeId = Annotated[bytes, msgspec.Meta(min_length=1, max_length=32)]  # the client draws it at random
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The type and shape of an array, which is in C order."""

    dtype: Literal["|i1", "|u1", "<i4", "<i8", "<f2", "<f4"]
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=8)]


class ServerLimits(msgspec.Struct, frozen=True):
    message_bytes: int = 64 << 20
    episodes: int = 1024  # live ones, over all clients
    expiry_s: float = 600.0  # an episode that gets no request for this long is dropped


class Description(msgspec.Struct, frozen=True):
    """What a server tells a client that connects."""

    task: str
    actions: int
    observation: dict[str, Layout]  # one episode's
    vocabulary: tuple[str, ...] | None  # None: BERT's
    truncation: Literal["keep_ends", "hamt"]
    max_steps: int
    weights_version: int
    limits: ServerLimits
    tokenizer: str | None = None  # the model that cuts texts into the vocabulary's tokens, if WordPiece does not
    weights_hash: str = ""  # of all that decides its answers, if that can be told
    inputs: dict[str, tuple[str, ...]] = {}  # the digests of the feature files that it can read, where they are known

    def require_fit_env(self, world: Any) -> None:
        """Refuses an environment's world that has other words, sizes or features than the policy reads."""
        try:
            theirs = world.vocabulary.tokens if world.vocabulary else ()
            if any(ours != given for ours, given in zip(self.vocabulary or (), theirs, strict=False)):
                raise InputError(OTHER_WORDS)
            for name, space in world.observation_space.items():
                if name in self.observation and space.shape != (needed := self.observation[name].shape):
                    raise InputError(f"The policy reads `{name}` of shape {needed}, not {space.shape}.")
            require_same_inputs(self.inputs, shown_inputs(world))
        except InputError as refusal:
            advice = "`gela_envs.served_settings` gives the arguments of the environment that it needs."
            raise InputError(f"{refusal} {advice}") from None


class Timings(msgspec.Struct, frozen=True):
    waiting_ms: float  # from when the server read the request until its batch began
    policy_ms: float  # for the whole batch
    batch: int  # episodes in it


class Header(msgspec.Struct, kw_only=True):
    """What every version of the protocol will have."""

    version: int
    id: _Count  # a reply has its request's


class _Message(Header, tag=str.lower):
    pass


class Hello(_Message):
    pass


class Act(_Message):
    """One step of each episode. Steps count from 0, and sending the latest again gets the same answer."""

    episodes: list[EpisodeId] = []
    steps: list[_Count] = []
    arrays: dict[str, Layout] = {}  # the observations, with a row for each episode
    ended: list[EpisodeId] = []  # others, whose state can go


class Welcome(_Message):
    description: Description


class Logits(_Message):
    arrays: dict[str, Layout]  # "logits"
    weights_versions: list[int]  # an episode keeps the weights that it began with
    timings: Timings
    # The place in its instruction that each episode has come to, if the policy can tell.
    words: list[_Count | None] = []


class Refusal(_Message):
    error: str
    fault: bool = False  # the request was in order, but the server cannot serve it


Request = Hello | Act
Reply = Welcome | Logits | Refusal


def layouts(arrays: Mapping[str, np.ndarray]) -> dict[str, Layout]:
    return {name: Layout(array.dtype.str, array.shape) for name, array in arrays.items()}  # type: ignore[arg-type]


def blank_observation(listed: Mapping[str, Layout]) -> dict[str, np.ndarray]:
    """The least that a server accepts for one episode: one word, and the choice to stop."""
    observation = {name: np.zeros((1, *layout.shape), layout.dtype) for name, layout in listed.items()}
    observation["instruction"][:, 0] = observation["action_mask"][:, 0] = 1
    return observation


def read_arrays(listed: Mapping[str, Layout], frames: Sequence[Any]) -> dict[str, np.ndarray]:
    """Views of the frames that follow a header. Raises `InputError` unless they are as it lists them."""
    sizes = [math.prod(layout.shape) * np.dtype(layout.dtype).itemsize for layout in listed.values()]
    if sizes != [len(frame) for frame in frames]:
        raise InputError("The frames do not have the sizes that the header lists.")
    return {
        name: np.frombuffer(frame, layout.dtype).reshape(layout.shape)
        for (name, layout), frame in zip(listed.items(), frames, strict=True)
    }


def endpoint(address: str) -> tuple[str, bool]:
    """An address as ZeroMQ takes it, and whether it is on loopback."""
    try:
        parts = urlsplit(address)
        if parts.scheme != "tcp" or not parts.hostname or parts.port is None:
            raise ValueError
    except ValueError:
        raise InputError(f"Bad address {address!r}. Write it like {DEFAULT_ADDRESS}.") from None
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    return f"tcp://{f'[{host}]' if ':' in host else host}:{parts.port}", loopback
