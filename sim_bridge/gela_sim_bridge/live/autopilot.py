"""One flight's control of a vehicle: how it starts, how each move is checked and made, and how the vehicle is left."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from gela_core.errors import SimulatorFault
from gela_core.signals import uninterrupted
from gela_sim_bridge.live.drone import LiveDrone
from gela_sim_bridge.live.guard import Guard, TooLow, Unsafe
from gela_sim_bridge.live.lookout import Lookout
from gela_sim_bridge.pose import Pose

_TAKE_OFF_M = 1.5  # as AirSim's own
_RISE_M = 0.9  # with 5 m over the ground, that is still one step of a result file
_LEAVING_DEADLINE_S = 10.0
_log = logging.getLogger(__name__)


class Autopilot:
    def __init__(self, drone: LiveDrone, clearance_m: float | None, max_height_m: float) -> None:
        """Moves are checked only if there is a `clearance_m`. `max_height_m` bounds the rises added to a move."""
        self.drone, self._rotors, self._max_height_m = drone, drone.rotors, max_height_m
        lookout = Lookout(drone.connected, drone.settings, drone.vehicle, drone.camera)
        self._guard = None if clearance_m is None else Guard(lookout, clearance_m, can_land=drone.multirotor)
        self._highest_z = -math.inf

    @contextmanager
    def in_control(self, start: Pose | None) -> Iterator[Pose]:
        """Takes control at `start`, or where the vehicle is, and yields the flight's first pose.

        However the block ends, the drone hovers or has landed.
        """
        try:
            first = self._begin(start)
            self._highest_z = first.z - self._max_height_m
            yield first
        finally:
            with uninterrupted():
                self._leave()

    def move(self, origin: Pose, target: Pose) -> Pose:
        """Makes one move, and returns where it ends. A camera is only checked here, and its next frame moves it.

        A descent may end in a landing. A level move on the ground, or one that would skim it, is made a little higher.
        Raises `Unsafe` before a move that is refused, and `Collision`.
        """
        if self._landed and target.z > origin.z:
            return origin
        try:
            return self._go(origin, target)
        except TooLow:
            risen = origin.moved(down_m=-_RISE_M)
            if not self._rotors or risen.z < self._highest_z:
                raise
        risen = self._go(origin, risen)
        return self._go(risen, target._replace(z=risen.z))

    @property
    def _landed(self) -> bool:
        return self._rotors is not None and self._rotors.landed

    def _begin(self, start: Pose | None) -> Pose:
        if self._rotors is None:
            return start or self.drone.measure()
        takes_off = self._rotors.take_control()
        if start:
            self._rotors.put_at(start)
            return start
        here = self.drone.measure()
        try:
            return self._go(here, here.moved(down_m=-_TAKE_OFF_M)) if takes_off else here
        except Unsafe as objection:
            raise SimulatorFault(f"Refused to take off: {objection}.") from None

    def _go(self, origin: Pose, target: Pose) -> Pose:
        self._require_lift(origin, target)
        aim = target
        if self._guard and origin.position != target.position:
            aim = self._guard.aim(self.drone.measure(), target)
        if self._rotors is None:
            return target
        self._rotors.fly_to(aim)
        self._require_lift(origin, target)  # it may have brushed the ground in a turn
        if self._landed or aim != target:
            return target._replace(z=self.drone.measure().z)
        return target

    def _require_lift(self, origin: Pose, target: Pose) -> None:
        if self._landed and target.z == origin.z:
            raise TooLow("it is on the ground, and --max-height-m does not let it rise")

    def _leave(self) -> None:
        if self._rotors is None:
            return
        try:
            self.drone.reconnect(_LEAVING_DEADLINE_S)  # an interrupt may have cut a message in two
            self._rotors.leave()
        except SimulatorFault as error:
            _log.warning(
                "%s could not be brought to rest, and is left to its own controller. %s", self.drone.vehicle, error
            )
        finally:
            self.drone.close()
