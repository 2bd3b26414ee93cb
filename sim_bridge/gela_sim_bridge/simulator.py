"""What turns a pose into pixels and tells where a scene is solid, and how an address names one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol
from urllib.parse import urlsplit

import numpy as np

from gela_core.errors import InputError
from gela_sim_bridge.pose import Pose

CAMERA_AHEAD_M = 0.5
FIELD_OF_VIEW_DEG = 90
LARGEST_FRAME = 2048
_DAY_S = 86_400
SIMULATORS = (
    "'embedded', 'map://SCENE_FOLDER', 'airsim://HOST:PORT', 'unreal://SCENES_FOLDER', 'my.module:NAME', "
    "or 'none' for poses only"
)
SIGN_RANGE_M = 50.0
CELL_M = 2.0  # cell (i, j, k) reaches from CELL_M · (i, j, k) to CELL_M · (i + 1, j + 1, k + 1), north, east, down


class Frame(NamedTuple):
    rgb: np.ndarray  # (size, size, 3) uint8
    depth_m: np.ndarray  # (size, size) float32, along each pixel's ray; planar where the source is DepthVis


class Sign(NamedTuple):
    """A place that is in line of sight, in any direction."""

    name: str  # or "", as for most bus stops
    kind: str  # in words, such as "pizza restaurant"
    bearing_rad: float  # to the right of straight ahead
    distance_m: float  # over the ground


@dataclass(frozen=True)
class SimulatorOptions:
    rgb_size: int = 224  # pixels; frames are square
    depth_size: int = 256  # likewise
    depth_vis_scenes: tuple[int, ...] = (1, 7)  # the benchmark reads their depth from 8-bit DepthVis pictures
    client: Literal["own", "official"] = "own"  # "official" needs the `airsim` package
    call_deadline_s: float = 60.0  # for each of a simulator's answers
    start_deadline_s: float = 180.0  # for a scene to answer after it is started
    gpus: tuple[int, ...] = ()  # Vulkan's adapter numbers, taken in turn; empty chooses among the visible GPUs

    def __post_init__(self) -> None:
        if not all(8 <= size <= LARGEST_FRAME for size in (self.rgb_size, self.depth_size)):
            raise InputError(f"rgb_size and depth_size must be between 8 and {LARGEST_FRAME} pixels.")
        if not (0 < self.call_deadline_s <= _DAY_S and 0 < self.start_deadline_s <= _DAY_S):
            raise InputError("Deadlines must be positive and at most a day.")
        if self.client not in ("own", "official"):
            raise InputError(f"Unknown client {self.client!r}. The choices are: own, official.")


class Occupancy(Protocol):
    """Where a scene is solid, on a lattice of 2 m cubes."""

    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        """Returns which cells of a block are solid, from the cell `first` on."""


class Simulator:
    """Shows scenes to numbered agents. A subclass writes `capture`, and `occupancy` if teachers are to plan in it.

    Nothing starts before the first frame, or stays after `close`. A frame depends on nothing but the scene and the
    pose, so a flight can go on after a restart.
    """

    has_signs = False  # whether `signs` ever gives any
    credit = ""  # for its scenes' data, which pictures then carry
    files: Sequence[Path] = ()  # that its scenes are made from; scores are made again when one changes

    def __init__(self, options: SimulatorOptions) -> None:
        self.options = options

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        """Which of a split's scenes to fly. Raises `InputError` if that is none, or one is missing."""
        return scenes

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        """Raises `SimulatorFault` after dropping what was broken, so that the next call starts it afresh."""
        raise InputError(f"The simulator {type(self).__name__} takes no frames. Write its `capture`.")

    def signs(self, scene: int, pose: Pose) -> list[Sign]:
        """Returns the places in line of sight within 50 m, nearest first."""
        return []

    def street_lines(self, scene: int) -> np.ndarray:
        """Returns (lines, 2, 2): the ends of each stretch of street, north and east, for the map in a picture."""
        return np.empty((0, 2, 2))

    def occupancy(self, agent: int, scene: int) -> Occupancy:
        """Returns where a scene is solid."""
        raise InputError(f"{type(self).__name__} has no `occupancy` to plan in. Leave out plan_round_obstacles.")

    def close(self) -> None:
        """Releases whatever it has started."""


def airsim_address(address: str) -> tuple[str, int]:
    """Returns the host and the port of an airsim:// address."""
    try:
        if (parts := urlsplit(address)).scheme != "airsim":
            raise ValueError("this needs a running simulator")
        return parts.hostname or "127.0.0.1", parts.port or 41451
    except ValueError as error:
        raise InputError(f"{address}: {error}. Write it as airsim://HOST:PORT.") from None


def focal_length(width: int, field_of_view_deg: float = FIELD_OF_VIEW_DEG) -> float:
    """Returns the focal length in pixels."""
    return width / 2 / math.tan(math.radians(field_of_view_deg) / 2)
