"""Simulated time. It is caught up whenever someone looks, so an idle simulator costs nothing."""

import math
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from gela_sim_bridge.city_server.airframe import STEP_S
from gela_sim_bridge.city_server.manoeuvres import Manoeuvre
from gela_sim_bridge.city_server.vehicle import Quadrotor

# A client needs real time to send its next command. For so long after its last, the clock is no faster than this.
_PATIENCE_S, _PATIENT_SPEED = 0.25, 3.0
_MOST_STEPS = round(60 / STEP_S)  # at one look. Any more time passes without physics.
_STEP_NS = round(STEP_S * 1e9)
_SHORTEST_NAP_S = 0.0002


class Clock:
    """Simulated time. As in AirSim, all vehicles share it, and a loaded machine slows it down."""

    def __init__(self, speed: float, quadrotors: Collection[Quadrotor]) -> None:
        self._speed, self._quadrotors = speed, quadrotors
        self.now_ns, self.paused = time.time_ns(), False
        self._looked_at, self._owed_s = time.monotonic(), 0.0
        self._lock, self._ticking = threading.RLock(), False

    @contextmanager
    def present(self) -> Iterator[None]:
        """Brings the vehicles up to date, and holds them still for the block."""
        with self._lock:
            self._catch_up()
            yield
            answers = [answer for each in self._quadrotors for answer in each.answers]
            for each in self._quadrotors:
                each.answers.clear()
        for future, answer in answers:  # outside the lock, since it writes to a client's socket
            future.set_result(answer)

    def begin(self, quadrotor: Quadrotor, manoeuvre: Manoeuvre) -> Future[bool]:
        """Starts a manoeuvre, and returns its answer as a future. Call it inside `present`."""
        answer = quadrotor.begin(manoeuvre)
        if not self._ticking:
            self._ticking = True
            threading.Thread(target=self._tick, daemon=True).start()
        return answer

    def _tick(self) -> None:
        """Keeps time going while anyone waits for a manoeuvre."""
        while True:
            time.sleep(STEP_S if self.paused else max(STEP_S / max(self._speed, 1), _SHORTEST_NAP_S))
            with self.present():
                awaited = any(each.busy for each in self._quadrotors)
                self._ticking = awaited
            if not awaited:
                return

    def _catch_up(self) -> None:
        if not self.paused:
            steps, self._owed_s = divmod(self._owed_s + self._simulated_s(self._looked_at, time.monotonic()), STEP_S)
            self._advance(int(steps))
        self._looked_at = time.monotonic()

    def _simulated_s(self, since: float, until: float) -> float:
        left_alone_at = max((each.left_alone_at for each in self._quadrotors if not each.busy), default=-math.inf)
        patient_s = min(max(left_alone_at + _PATIENCE_S - since, 0), until - since)
        return patient_s * min(self._speed, _PATIENT_SPEED) + (until - since - patient_s) * self._speed

    def _advance(self, steps: int) -> None:
        for step in range(steps):
            moving = [each for each in self._quadrotors if each.busy or not each.controller.idle]
            if not moving or step == _MOST_STEPS:
                if not any(each.busy for each in moving):
                    self.now_ns += (steps - step) * _STEP_NS
                return
            self.now_ns += _STEP_NS
            for each in moving:
                each.step(self.now_ns)
            if any(each.answers for each in moving):  # its client has not been told yet, and so has lost no time
                return
