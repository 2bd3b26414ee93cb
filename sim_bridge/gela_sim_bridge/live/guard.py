"""Checking each move by looking along it first. Vectors are north, east and down from the drone's middle."""

import math

import numpy as np

from gela_sim_bridge.live.lookout import Blind, DepthPoints, Lookout, is_vertical
from gela_sim_bridge.pose import Pose

# The way that must be free. AirSim's drone is a metre square and tilts as it flies.
_HALF_WIDTH_M, _HALF_HEIGHT_M = 0.8, 0.5
_BODY_RADIUS_M, _BODY_HALF_HEIGHT_M = 0.55, 0.25
_OWN_PARTS_SHARE = 0.1  # of the pixels. If more lie within its body, they are not its rotors.
_FEET_RADIUS_M, _UNEVEN_M = 0.6, 0.3
_SKIMMED_M = 0.05  # above its middle, which is as well as a depth image tells a height
_LOWEST_HOVER_M = 0.6  # a descent that would end lower goes on to a landing


class Unsafe(Exception):
    """A move is refused. The message says why."""


class TooLow(Unsafe):
    """A level move would skim something that is no higher than the drone's middle, and so could be made higher up."""


class Guard:
    def __init__(self, lookout: Lookout, clearance_m: float, can_land: bool) -> None:
        self._lookout, self._clearance_m, self._can_land = lookout, clearance_m, can_land

    def aim(self, here: Pose, target: Pose) -> Pose:
        """Returns the target, or for a landing the surface that is over or just under it. Raises `Unsafe`."""
        length_m = math.dist(here.position, target.position)
        direction = np.subtract(target.position, here.position) / length_m
        try:
            sight = self._lookout.look(direction)
        except Blind as cause:
            raise Unsafe(f"the way cannot be checked, since {cause}. Only --no-limits flies unguarded") from None
        free_m = room_m(sight, direction)
        if self._can_land and is_vertical(direction) and direction[2] > 0 and is_level_ground(sight, free_m):
            lands = free_m < length_m + _LOWEST_HOVER_M
            return target._replace(z=here.z + free_m + _UNEVEN_M) if lands else target
        needed_m = length_m + self._clearance_m
        if free_m >= needed_m:
            return target
        where = f"{free_m:.1f} m {_bearing_in_words(here, direction)}"
        if room_m(sight, direction, _BODY_RADIUS_M) >= needed_m:
            reason = f"something lies within {_HALF_WIDTH_M} m of its way, {where} and to one side"
        else:
            reason = f"something is in its way {where}, and --clearance-m is {self._clearance_m:g}"
        higher = sight._replace(points=sight.points[sight.points[:, 2] < target.z - here.z - _SKIMMED_M])
        if free_m > 0 and not is_vertical(direction) and room_m(higher, direction) >= needed_m:
            raise TooLow(reason)
        raise Unsafe(reason)


def room_m(sight: DepthPoints, direction: np.ndarray, half_width_m: float = _HALF_WIDTH_M) -> float:
    """Returns how far the way along a unit vector is free."""
    points = sight.points
    own = (np.hypot(points[:, 0], points[:, 1]) < _BODY_RADIUS_M) & (np.abs(points[:, 2]) < _BODY_HALF_HEIGHT_M)
    if own.sum() > _OWN_PARTS_SHARE * len(own):
        return 0.0
    along_m = points @ direction
    aside = points - along_m[:, None] * direction
    blur_m = along_m * sight.pixel_rad / 2
    in_the_way = ~own & (along_m > 0) & (np.hypot(aside[:, 0], aside[:, 1]) < half_width_m + blur_m)
    in_the_way &= np.abs(aside[:, 2]) < _HALF_HEIGHT_M + blur_m
    return float(along_m[in_the_way].min(initial=math.inf))


def is_level_ground(sight: DepthPoints, below_m: float) -> bool:
    """Returns whether a surface so far below would bear the whole drone, as an edge, a pole or a slope would not."""
    drop_m = below_m - sight.lens[2]
    if not 0 < drop_m < math.inf:
        return False
    rays = sight.points - sight.lens
    rays = rays[rays[:, 2] > 0]
    crossings = sight.lens[:2] + rays[:, :2] * (drop_m / rays[:, 2:])
    underfoot = np.hypot(crossings[:, 0], crossings[:, 1]) < _FEET_RADIUS_M
    return bool(underfoot.any() and (rays[underfoot, 2] < drop_m + _UNEVEN_M).all())


def _bearing_in_words(here: Pose, direction: np.ndarray) -> str:
    if is_vertical(direction):
        return "below" if direction[2] > 0 else "above"
    turn_rad = here.bearing(np.add(here.position, direction).tolist())
    if abs(turn_rad) < math.pi / 4:
        return "ahead"
    return "to the right" if turn_rad > 0 else "to the left"
