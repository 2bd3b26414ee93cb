"""A flight in words. They follow from the drone's own actions, so they tell nothing of its place in the scene."""

from itertools import groupby
from math import degrees

from gela_envs.aerial.actions import MOVES, NAMES, STOP, after
from gela_envs.aerial.world.cameras import DEPTH_RANGE_M
from gela_envs.aerial.world.signs import MOST_SIGNS
from gela_envs.wrappers.narration import Row, bearing
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Sign


class FlightNarrator:
    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._actions: list[int] = []
        self._pose = Pose(0, 0, 0, 0)
        self.choices = {action: _told(action, 1) for action in range(len(NAMES))}

    def take(self, action: int) -> None:
        self._actions.append(action)
        self._pose = after(self._pose, action)

    def look(self, observation: Row, info: Row) -> None:
        self.text = info["instruction"]
        flown = ", ".join(_told(action, len(list(run))) for action, run in groupby(self._actions))
        ahead, right, down, turn = self._pose
        offsets = _offset(ahead, "ahead", "back"), _offset(right, "right", "left"), _offset(-down, "up", "down")
        place = f"From the start, as you faced there, you are {', '.join(offsets)}, and facing {bearing(turn)}."
        so_far = f"So far: {flown}.\n{place}" if flown else "You are at the start."
        self.history = f"{so_far}\nSteps left, counting the stop: {self._max_steps - len(self._actions)}."
        lines = [_clearance(observation)] if "depth" in observation else []
        lines += [f"Sign: {sign_line(each)}." for each in info.get("signs", ())[:MOST_SIGNS]]
        self.surroundings = "\n".join(lines)


def _told(action: int, times: int) -> str:
    *metres, turn = MOVES[action]
    amount = f"{times * abs(degrees(turn)):.0f}°" if turn else f"{times * max(map(abs, metres)):.0f} m"
    return "stop here" if action == STOP else f"{NAMES[action]} {amount}"


def sign_line(sign: Sign) -> str:
    what = f"{sign.name} ({sign.kind})" if sign.name else sign.kind
    return f"{what}, {bearing(sign.bearing_rad)}, {sign.distance_m:.0f} m away"


def _offset(metres: float, positive: str, negative: str) -> str:
    return f"{abs(round(metres))} m {negative if round(metres) < 0 else positive}"


def _clearance(observation: Row) -> str:
    """Says how near the nearest thing is in the middle eighth of the depth frame, across and up."""
    depth = observation["depth"]
    middle = slice(len(depth) * 7 // 16, len(depth) - len(depth) * 7 // 16)
    metres = round(float(depth[middle, middle].min()) * DEPTH_RANGE_M)
    return f"Straight ahead, the nearest thing is {metres} m away{' or more' if metres >= DEPTH_RANGE_M else ''}."
