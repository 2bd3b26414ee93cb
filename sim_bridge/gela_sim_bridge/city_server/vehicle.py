"""A vehicle of `gela sim`. As a multirotor it flies straight at an even speed, with no weight, and stops at walls."""

import math
import threading
import time
from concurrent.futures import Future

import numpy as np

from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.occupancy import CELL_M
from gela_sim_bridge.pose import Pose

ORIGIN = Pose(0, 0, 0, 0)
_TICK_S, _STRIDE_M = 0.01, 0.25
_TAKE_OFF_M, _TAKE_OFF_M_S, _TURN_RAD_S = 3.0, 0.5, math.pi  # the first two are AirSim's


class Vehicle:
    def __init__(self, city: City, clock_speed: float) -> None:
        self._city, self._clock_speed = city, clock_speed
        self._spawn = ORIGIN.moved(down_m=-float(city.heights_m[city.cells(np.zeros(2))]))  # on whatever is there
        self.pose, self.controlled, self.armed, self.flying = self._spawn, False, False, False
        self._task: object = None  # a manoeuvre goes on while this is its own token
        self._lock = threading.Lock()

    def is_inside(self, pose: Pose) -> bool:
        cell = np.ceil(np.divide(pose.position, CELL_M)).astype(np.int64) - 1  # resting on the ground is no collision
        return bool(self._city.solid(cell, (1, 1, 1)).item())

    def place(self, pose: Pose) -> None:
        with self._lock:
            self._task, self.pose = None, pose

    def reset(self) -> None:
        self.place(self._spawn)
        self.controlled = self.armed = self.flying = False

    def cancel(self) -> None:
        with self._lock:
            self._task = None

    def control(self, enabled: bool) -> None:
        self.controlled = enabled
        if not enabled:
            self.cancel()

    def arm(self, armed: bool) -> bool:
        if self.controlled:
            self.armed, self.flying = armed, armed and self.flying
        return self.controlled

    def take_off(self, timeout_s: float) -> Future[bool]:
        return self.fly(self.pose.moved(down_m=-_TAKE_OFF_M), _TAKE_OFF_M_S, timeout_s)

    def fly(self, target: Pose, speed_m_s: float, timeout_s: float) -> Future[bool]:
        """Ends the manoeuvre before it. The future tells whether it arrived; as in AirSim, it must be armed."""
        if not (all(abs(value) < 1e9 for value in target) and speed_m_s > 0):
            raise ValueError("a target must be finite, and a speed positive")
        arrived: Future[bool] = Future()
        if self.controlled and self.armed:
            with self._lock:
                self._task, self.flying = arrived, True
            threading.Thread(
                target=lambda: arrived.set_result(self._travel(arrived, target, speed_m_s, timeout_s)), daemon=True
            ).start()
        else:
            arrived.set_result(False)
        return arrived

    def _travel(self, token: object, target: Pose, speed_m_s: float, timeout_s: float) -> bool:
        start, began, share = self.pose, time.monotonic(), 0.0
        distance, turn = math.dist(start.position, target.position), math.remainder(target.yaw - start.yaw, math.tau)
        duration_s, way = max(distance / speed_m_s, abs(turn) / _TURN_RAD_S, 1e-9), np.subtract(target, start)
        way[3] = turn
        while share < 1:
            elapsed_s = (time.monotonic() - began) * self._clock_speed
            due, stride = min(elapsed_s / duration_s, 1), share + _STRIDE_M / max(distance, _STRIDE_M)
            share = min(due, stride)
            pose = target if share == 1 else Pose(*(start + share * way).tolist())
            with self._lock:
                if self._task is not token or share * duration_s > timeout_s or self.is_inside(pose):
                    return False
                self.pose = pose
            if share == due < 1:
                time.sleep(_TICK_S)
        return True
