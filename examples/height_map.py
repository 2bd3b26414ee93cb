"""A simulator of your own: hills, from a table of heights.

    gela eval teacher --task aerial --split short_val_seen@10 --rgb-size 64 --depth-size 64 \\
        --simulator examples.height_map:Hills --teacher goal --plan-round-obstacles

It shows the same hills as every scene, so the built-in flights, which were planned for cities, have to go round some.
"""

import numpy as np

from gela_envs import Frame, Pose, Simulator

SPACING_M = 2.0  # of the table, and of the cells that teachers plan in
_WAVES = np.sin(np.linspace(0, 10 * np.pi, 400))
HEIGHTS_M = np.maximum(50 * np.outer(_WAVES, _WAVES) - 30, 0)  # (north, east), centred on the origin; or np.load yours
DISTANCES_M = np.geomspace(0.1, 150, 96, dtype=np.float32)  # at which each ray is tried
SKY = (190, 210, 235)


def height_m(north_m: np.ndarray, east_m: np.ndarray) -> np.ndarray:
    rows = (north_m // SPACING_M + len(HEIGHTS_M) // 2).clip(0, len(HEIGHTS_M) - 1)
    columns = (east_m // SPACING_M + len(HEIGHTS_M) // 2).clip(0, len(HEIGHTS_M) - 1)
    return HEIGHTS_M[rows.astype(int), columns.astype(int)]


def look(pose: Pose, size: int) -> Frame:
    """Returns a square frame of 90°. Depth is in metres along each pixel's ray."""
    offsets = np.linspace(-1, 1, size)  # right or down, for each metre ahead
    north_m = pose.x + np.outer(np.cos(pose.yaw) - offsets * np.sin(pose.yaw), DISTANCES_M)
    east_m = pose.y + np.outer(np.sin(pose.yaw) + offsets * np.cos(pose.yaw), DISTANCES_M)
    ground_m = height_m(north_m, east_m)  # (columns, distances)
    is_under = -pose.z - offsets[:, None, None] * DISTANCES_M < ground_m  # (rows, columns, distances)
    first, is_ground = is_under.argmax(axis=2), is_under.any(axis=2)
    depth_m = DISTANCES_M[first] * np.sqrt(1 + offsets**2 + offsets[:, None] ** 2)
    colours = (70, 120, 60) + 5 * ground_m[np.arange(size), first, None]
    rgb = np.where(is_ground[..., None], colours, SKY)
    return Frame(rgb.astype(np.uint8), np.where(is_ground, depth_m, 1000).astype(np.float32))


class Hills(Simulator):
    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        """This is all that a simulator needs. Collisions and `render()` go by its frames."""
        return Frame(look(pose, self.options.rgb_size).rgb, look(pose, self.options.depth_size).depth_m)

    def occupancy(self, agent: int, scene: int) -> "Hills":
        """With this, teachers can plan round obstacles."""
        return self

    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        north_m, east_m, down_m = SPACING_M * (np.indices(shape) + first[:, None, None, None] + 0.5)
        return -down_m - SPACING_M / 2 < height_m(north_m, east_m)
